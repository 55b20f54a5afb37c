"""How a `Run` lies in MLflow: the names that writing and reading share."""

STUDY = "layerscope.study"  # only runs with this tag are layerscope's
# JSON with the typed parameters, the scores and the status; MLflow's own parameters are text.
SUMMARY = "layerscope.summary"
PROBES = "layerscope.probes"  # the hash of the results, set once all of them are logged
IMAGES = "layerscope.images"  # set once the run holds thumbnails of the user's images
GROUP = "layerscope.group"  # the name of the sweep
TRIAL = "layerscope.trial"  # the fingerprint of a pipeline's trial
OUTCOME = "layerscope.outcome"  # the hash of its weights and scores, set once they are logged
REPORT = "layerscope.report"  # the hash of the page that a report's run holds
PROBES_FAILED = "layerscope.probes_failed"  # why, in place of the results
# JSON with what a trial's fingerprint leaves out: the notes on its data, the probes' settings, and
# the parameters that its sweep searched.
CONTEXT = "layerscope.context"
NOTE = "layerscope.note"  # the hash of the run's note as layerscope wrote it
SUPERSEDED_BY = "layerscope.superseded_by"  # the id of the run that has taken its place
SUPERSEDED = " (superseded)"  # the end of such a run's name

RESULTS_FOLDER = "probes"
LAYERS = "layers.csv"  # in it, with a row for each layer
STEPS_FOLDER = "steps"  # in it, with the table of each step that a Monitor logged
# Release 0.1 kept these two beside the results, and not in them.
BASELINE_FOLDER = "baseline"
THUMBNAILS_FOLDER = "thumbnails"
