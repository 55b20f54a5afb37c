"""What a network of the user's is made of: the hashes of its code, its files and its weights."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple

import psutil

from layerscope.console import say
from layerscope.errors import LayerscopeError, ModelError
from layerscope.files import atomic, digest
from layerscope.pipeline.fingerprints import content_digest
from layerscope.pipeline.paths import root, users_file, users_path
from layerscope.pipeline.watching import is_users

Origin = dict[str, Any]


class Tried(NamedTuple):
    origin: Origin
    failure: LayerscopeError | None
    lacks_something: bool = False


def settled(
    who: str, tried_in: Callable[[Path], Tried], stored: Origin | None, results: str
) -> Tried:
    """Try the user's code. If this machine lacks what it needs, the `stored` origin stands in.

    A mistake in params.yaml is raised, and a fault in the code is returned.
    """
    origin, failure, is_lacking = tried_in(Path.cwd())
    if not failure:
        return Tried(origin, None)
    if stored and not all(Path(file).exists() for file in stored.get("read", ())):
        is_lacking = True
    if is_lacking and root() != Path.cwd().resolve():
        there = tried_in(root())
        # The copy that `dvc exp` runs in lacks what git ignores. Its code is the experiment's own.
        absent = [name for name in there.origin["read"] if not Path(name).exists()]
        if absent := [name for name in absent if not name.endswith(".py")]:
            for name in absent:
                with atomic(Path(name)) as partial:
                    shutil.copyfile(root() / name, partial)
            return settled(who, tried_in, stored, results)
        if not there.failure and there.origin != stored:
            raise LayerscopeError(
                f"{who}: {failure} The copy that `dvc exp` runs in lacks the files that "
                "git ignores. Give the file as `weights`, or run without --temp and --queue."
            )
    if is_lacking and stored:
        say(f"{who}: {failure} Its stored {results} are used.")
        return Tried(stored, None)
    if not isinstance(failure, ModelError):
        raise LayerscopeError(f"{who}: {failure}")
    return Tried(origin, failure)


@contextmanager
def as_users_errors(who: str = "The model") -> Iterator[None]:
    try:
        yield
    except LayerscopeError:
        raise
    except (Exception, SystemExit) as error:
        raise users_error(error, who) from error


def users_error(error: BaseException, who: str) -> LayerscopeError:
    """Return one line that names the place in the user's code."""
    if isinstance(error, LayerscopeError):
        return error
    frames = [f for f in extract_tb(error.__traceback__) if is_users(Path(f.filename))]
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return ModelError(f"{who} raised {type(error).__name__}{place}: {reason}.")


def located(settings: Any) -> Any:
    """Return a trial's settings with the path of any `weights` that it starts from."""
    weights = settings.model_dump().get("weights")
    return (
        settings.model_copy(update={"weights": str(users_path(weights))}) if weights else settings
    )


def hashes_of(files: set[Path]) -> dict[str, Any]:
    inside = {file for file in files if file.is_relative_to(Path.cwd())}
    read = {file.relative_to(Path.cwd()).as_posix(): users_digest(file) for file in sorted(inside)}
    return {"read": read, "elsewhere": sorted(map(users_digest, files - inside))}


def users_digest(file: Path) -> str:
    # A checkout with Windows line ends holds the same code.
    if file.suffix == ".py":
        return digest(file.read_bytes().replace(b"\r\n", b"\n").hex())
    return content_digest(file)


def tensors_of(network: Any) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name, type and shape of each, and its content."""
    import torch

    for name, value in [*network.state_dict().items(), *network.named_buffers()]:
        for tensor in value if isinstance(value, tuple) else [value]:
            if torch.is_tensor(tensor) and not (
                tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
            ):
                plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
                content = plain.cpu().contiguous().flatten().view(torch.uint8).numpy().data
                yield f"{name} {plain.dtype} {plain.shape}".encode(), content


def lacks_something(error: BaseException | None) -> bool:
    """Whether weights, a download, a library or a GPU are not on this machine."""
    if error is None:
        return False
    wants_gpu = re.search("CUDA|NVIDIA", str(error)) is not None
    lacks_file = isinstance(error, OSError | ModuleNotFoundError)
    return wants_gpu or lacks_file or lacks_something(error.__cause__)


def changed_files(origin: Origin) -> list[str]:
    """Return the files that are not as the model read them. Only code has to be here."""

    def differs(name: str, known: str) -> bool:
        file = users_file(name)
        return users_digest(file) != known if file.is_file() else name.endswith(".py")

    return [name for name, known in origin.get("read", {}).items() if differs(name, known)]


def forget_stale_imports(origin: Origin) -> None:
    """A notebook may hold a module of that name from another project, or from before an edit."""
    started = psutil.Process().create_time()
    for name, module in list(sys.modules.items()):
        file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        for own in (own for own in origin["read"] if file.as_posix().endswith(f"/{own}")):
            if is_users(file) and (not file.samefile(own) or file.stat().st_mtime > started):
                del sys.modules[name]
                break
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if entry != str(Path.cwd()))]


def check_unchanged(origin: Origin) -> None:
    if changed := changed_files(origin):
        raise LayerscopeError(f"{changed[0]} has changed since the run began. Run it again.")
