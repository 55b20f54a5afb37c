"""The user's models in params.yaml: what each is made of, and its trial."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.console import say
from layerscope.datasets.image_set import ARRAYS
from layerscope.errors import LayerscopeError, ModelError
from layerscope.privacy import without_folders
from layerscope.project.fingerprints import content_digest, digest
from layerscope.project.paths import INDEX, RESULTS, users_path
from layerscope.project.prepared import prepare, read_prepared
from layerscope.project.schema import Model, Params
from layerscope.project.stamps import read_stamp
from layerscope.project.trials import Trial, read_index
from layerscope.project.watching import watching

TRIAL_ROWS = 4
# Raise it when the same model gives other features than before.
CAPTURE_VERSION = 1

Origin = dict[str, Any]


def model_origin(name: str, model: Model, data: dict[str, Any]) -> Origin:
    """Build the model, run it on a few images, and return the hashes of all that made it.

    The weights are hashed as built, so it does not matter where they came from.
    """
    from layerscope.pipeline.features import load_users_model, users_features

    images = prepare(model.data, data)
    few = replace(images, **{key: getattr(images, key)[:TRIAL_ROWS] for key in ARRAYS})
    origin: Origin = {"model": digest(model.model), "file": model.weights}
    failure = None
    with watching(_package(model.model)) as files:
        try:
            loaded = load_users_model(model)
            origin["weights"] = _weights_digest(loaded.network)
            users_features(model, loaded, few, "cpu", verbose=False)
        except LayerscopeError as error:
            failure = error
    if failure and _lacks_a_file(failure) and (stored := _stored_origin(name, model)):
        say(f"models.{name}: {failure} Its stored features are used.")
        return stored
    if failure and not isinstance(failure, ModelError):
        raise LayerscopeError(f"models.{name}: {failure}") from failure
    if failure:
        say(f"models.{name}: {failure} The run goes on without it.")
    # The weights file is in the weights' hash already.
    files -= {users_path(model.weights or "")}
    inside = {file for file in files if file.is_relative_to(Path.cwd())}
    read = {file.relative_to(Path.cwd()).as_posix(): _file_digest(file) for file in sorted(inside)}
    return origin | {"read": read, "elsewhere": sorted(map(_file_digest, files - inside))}


def _package(spec: str) -> str:
    place = spec.rpartition(":")[0]
    return "" if spec.startswith(("torchvision:", "timm:")) else place.partition(".")[0]


def _file_digest(file: Path) -> str:
    # A checkout with Windows line ends holds the same code.
    if file.suffix == ".py":
        return digest(file.read_bytes().replace(b"\r\n", b"\n").hex())
    return content_digest(file)


def _weights_digest(network: Any) -> str:
    import torch

    total = hashlib.sha256()
    for name, module in network.named_modules():
        total.update(f"{name} {type(module).__name__}".encode())
    for name, value in [*network.state_dict().items(), *network.named_buffers()]:
        for tensor in value if isinstance(value, tuple) else [value]:
            if torch.is_tensor(tensor) and not (
                tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
            ):
                plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
                total.update(f"{name} {plain.dtype} {plain.shape}".encode())
                total.update(plain.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()[:16]


def _lacks_a_file(error: BaseException | None) -> bool:
    """Whether weights, a download or a library are not on this machine."""
    if error is None:
        return False
    return isinstance(error, OSError | ModuleNotFoundError) or _lacks_a_file(error.__cause__)


def _published() -> dict[str, Any]:
    return read_index("features") if (RESULTS / "features" / INDEX).exists() else {}


def _published_trial(name: str) -> dict[str, Any]:
    return next((t for t in _published().get("trials", ()) if t["name"] == f"models/{name}"), {})


def _stored_origin(name: str, model: Model) -> Origin | None:
    """A colleague who pulled the features needs no weights, if all that is here is unchanged."""
    with suppress(KeyError):
        origin, trial = _published()["origins"][name], _published_trial(name)
        same = origin.get("model", digest(trial["params"]["model"])) == digest(model.model)
        was_built = "weights" in origin or "read" not in origin
        if same and was_built and origin.get("file") == model.weights:
            return None if changed_files(origin) else origin
    return None


def changed_files(origin: Origin) -> list[str]:
    """Return the files that are not as the model read them. Only code has to be here."""

    def differs(name: str, known: str) -> bool:
        file = Path(name) if Path(name).exists() else users_path(name)
        return _file_digest(file) != known if file.is_file() else name.endswith(".py")

    return [name for name, known in origin.get("read", {}).items() if differs(name, known)]


def model_origins() -> dict[str, Origin]:
    return read_stamp("features")["models"]


def model_trials(params: Params) -> dict[str, Trial]:
    trials, prepared, origins = {}, read_prepared(), model_origins()
    for name, model in params.models.items():
        data, origin = prepared[model.data], origins[name]
        options = model.model_dump(exclude={"data", "weights"}, exclude_none=True)
        options["model"] = without_folders(model.model)
        described = options | {"dataset": data.name, "data_hash": data.content_hash}
        fingerprint = digest(name, options, origin, data.content_hash, CAPTURE_VERSION)
        # Only release 0.1 wrote origins without `read`. Its features stand in for missing weights.
        if "read" not in origin and _published_trial(name).get("params") == described:
            fingerprint = _published_trial(name)["fingerprint"]
        trials[name] = Trial(
            name=f"models/{name}",
            study="model",
            fingerprint=fingerprint,
            group="models",
            group_key=digest("models"),
            data=model.data,
            params=described,
        )
    return trials
