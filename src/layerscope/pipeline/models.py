"""The user's models in params.yaml, as trials."""

from dataclasses import replace

from layerscope.console import say
from layerscope.datasets.image_set import ARRAYS, ImageSet
from layerscope.errors import LayerscopeError
from layerscope.files import read_json
from layerscope.project.fingerprints import MODEL_CODE, code_digest, digest
from layerscope.project.paths import STAMPS
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Params
from layerscope.project.store import Store
from layerscope.project.trials import Trial

TRIAL_ROWS = 4


def model_origins() -> dict[str, dict[str, str]]:
    """The hashes of each model's code and weights."""
    return read_json(STAMPS / "features.json")["models"]


def model_trials(params: Params) -> dict[str, Trial]:
    trials = {}
    for name, model in params.models.items():
        data, origin = read_prepared()[model.data], model_origins()[name]
        hashes = origin.get("code"), origin.get("weights")
        options = model.model_dump(exclude={"data", "weights"}, exclude_none=True)
        trials[name] = Trial(
            name=f"models/{name}",
            study="model",
            fingerprint=digest(name, options, hashes, data.content_hash, code_digest(MODEL_CODE)),
            group="models",
            group_key=digest("models"),
            data=model.data,
            params=options | {"dataset": data.name, "data_hash": data.content_hash},
        )
    return trials


def try_new_models(params: Params) -> None:
    """Run each on a few images, so that a mistake shows before hours of training."""
    for name, trial in model_trials(params).items():
        if not Store.of("features").find(trial.fingerprint):
            from layerscope.pipeline.features import users_features

            say(f"Trying {trial.name} on {TRIAL_ROWS} images.")
            images = ImageSet.load(read_prepared()[trial.data].path)
            few = replace(images, **{key: getattr(images, key)[:TRIAL_ROWS] for key in ARRAYS})
            try:
                users_features(params.models[name], few, "cpu")
            except LayerscopeError as error:
                raise LayerscopeError(f"models.{name}: {error}") from error
