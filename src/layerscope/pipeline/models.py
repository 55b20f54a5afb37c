"""The user's models in params.yaml: what each is made of, and its trial."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from traceback import extract_tb
from typing import Any

from layerscope.console import say
from layerscope.datasets.sources import Source
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import Features
from layerscope.files import digest
from layerscope.options import CAPTURE, Options
from layerscope.pipeline.fingerprints import content_digest
from layerscope.pipeline.paths import INDEX, RESULTS, users_path
from layerscope.pipeline.prepared import prepare, read_prepared
from layerscope.pipeline.schema import Model, Params
from layerscope.pipeline.stamps import read_stamp
from layerscope.pipeline.trials import read_index
from layerscope.pipeline.watching import is_users, watching
from layerscope.privacy import without_folders
from layerscope.probes.choosing import chosen_probes
from layerscope.runs import OWN_MODEL, Trial

TRIAL_ROWS = 4
# Raise it when the same model gives other features than before.
CAPTURE_VERSION = 1

Origin = dict[str, Any]


def model_origin(name: str, params: Params, data: dict[str, Any]) -> Origin:
    """Build the model, run it on a few images, and return the hashes of all that made it.

    The weights are hashed as built, so it does not matter where they came from.
    """
    model, options = params.models[name], params.options(OWN_MODEL, name)
    source = Source.of(prepare(model.data, data))
    source.train.rows, source.test.rows = source.train.rows[:TRIAL_ROWS], source.test.rows[:1]
    origin: Origin = {"model": digest(model.model), "file": model.weights}
    failure = None
    with watching(model.model) as files:
        try:
            loaded = load(model)
            origin["weights"] = _weights_digest(loaded.network)
            list(own_features(loaded, source, replace(options, device="cpu", verbose=False)))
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
    return origin | _hashes(files - {users_path(model.weights or "")})


def probe_origins(params: Params) -> dict[str, str]:
    """Import each probe of the user's, and return the hash of its code."""
    lists = [params.options(study).probes for study in params.studies]
    lists += [params.options(OWN_MODEL, name).probes for name in params.models]
    origins = {}
    for spec in sorted({name for names in lists for name in names or () if ":" in name}):
        with watching(spec) as files:
            chosen_probes(Options(probes=[spec]))
        origins[spec] = digest(_hashes(files))
    return origins


@contextmanager
def _as_model_errors() -> Iterator[None]:
    try:
        yield
    except LayerscopeError:
        raise
    except Exception as error:
        frames = [f for f in extract_tb(error.__traceback__) if is_users(Path(f.filename))]
        place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(f"The model raised {type(error).__name__}{place}: {reason}.") from error


@_as_model_errors()
def load(model: Model) -> Any:
    from layerscope.capture.loading import load_model

    weights = users_path(model.weights) if model.weights else None
    if weights and not weights.is_file():
        raise LayerscopeError(f"{model.weights} does not exist.") from FileNotFoundError()
    return load_model(model.model, weights)


def can_build(model: Model) -> bool:
    """A colleague may have pulled the features, and not have the weights."""
    with suppress(LayerscopeError):
        return bool(load(model))
    return False


def own_features(loaded: Any, source: Source, options: Options) -> Iterator[Features]:
    from layerscope.capture.sources import source_features

    with _as_model_errors():
        yield from source_features(loaded, source, options)


def _hashes(files: set[Path]) -> dict[str, Any]:
    inside = {file for file in files if file.is_relative_to(Path.cwd())}
    read = {file.relative_to(Path.cwd()).as_posix(): _file_digest(file) for file in sorted(inside)}
    return {"read": read, "elsewhere": sorted(map(_file_digest, files - inside))}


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


def model_name(trial: Trial) -> str:
    return trial.name.partition("/")[2]


def model_trials(params: Params) -> dict[str, Trial]:
    trials, prepared, origins = {}, read_prepared(), model_origins()
    for name, model in params.models.items():
        data, origin = prepared[model.data], origins[name]
        described = {"model": without_folders(model.model), "pool": Options.pool}
        described |= {"dataset": data.name, "data_hash": data.content_hash}
        described |= params.options(OWN_MODEL, name).chosen(CAPTURE)
        fingerprint = digest(name, described, origin, CAPTURE_VERSION)
        # Only release 0.1 wrote origins without `read`. Its features, of all rows, stand in for
        # weights that are not on this machine.
        unsampled = {k: v for k, v in described.items() if k not in ("max_rows", "seed")}
        if "read" not in origin and _published_trial(name).get("params") == unsampled:
            fingerprint, described = _published_trial(name)["fingerprint"], unsampled
        trials[name] = Trial(
            f"models/{name}",
            OWN_MODEL,
            fingerprint,
            "models",
            digest("models"),
            model.data,
            described,
            stage="features",
        )
    return trials
