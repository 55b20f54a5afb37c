"""Run each study's probes on every trial's features."""

from functools import partial
from typing import Any

from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.project.fingerprints import PROBE_CODE, code_digest, digest
from layerscope.project.prepared import Prepared, read_prepared
from layerscope.project.schema import Params, Probing
from layerscope.project.store import Store
from layerscope.project.trials import FEATURES, STAGE_OF_STUDY, Trial, read_index, read_trials
from layerscope.stages import run_stage


def main(params: Params) -> None:
    store, code, prepared = Store.of("probes"), code_digest(PROBE_CODE), read_prepared()
    features = read_index("features")["of_trial"]
    trials = {trial.fingerprint: trial for trial in read_trials(*STAGE_OF_STUDY.values())}
    options = {key: _options(params.probes, trials[key]) for key in features}
    of_trial = {
        key: digest(features[key], options[key], code, _named_files(prepared[trials[key].data]))
        for key in features
        if options[key]["probes"] != []
    }
    missing = [key for key, probes in of_trial.items() if not store.find(probes)]
    for number, key in enumerate(missing, 1):
        # Imported here, so that a stage with nothing to probe never loads Numba.
        from layerscope.pipeline.probing import probe_into

        say(f"Probing {trials[key].name} ({number} of {len(missing)})")
        probe = partial(
            probe_into,
            trial=trials[key],
            features=Store.of("features").folder(features[key]) / FEATURES,
            data=prepared[trials[key].data],
            options=options[key],
            device=params.device,
        )
        store.make(of_trial[key], probe)
    store.publish(of_trial.values(), {"of_trial": of_trial})


def _named_files(data: Prepared) -> str | None:
    """The results name a user's files, so they depend on the names as well as the pixels."""
    return None if data.key in BUILT_IN else data.origin["files"]


def _options(probing: Probing, trial: Trial) -> dict[str, Any]:
    names = probing.models if trial.study == "model" else getattr(probing, trial.study)
    options = probing.model_dump(include={"max_rows", "seed"})
    options |= {"svm_c": probing.svm_c} if "svm" in (names or ()) else {}
    return options | {"probes": names}


if __name__ == "__main__":
    run_stage(main)
