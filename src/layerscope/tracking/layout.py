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
# JSON with the notes on a trial's data and the probes' settings, which its fingerprint leaves out.
CONTEXT = "layerscope.context"

RESULTS_FOLDER = "probes"
# Release 0.1 kept these two beside the results, and not in them.
BASELINE_FOLDER = "baseline"
THUMBNAILS_FOLDER = "thumbnails"
