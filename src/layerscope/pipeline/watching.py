"""Finding out which of the user's files a piece of their code imports and reads."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import layerscope
from layerscope.studies.custom.study import HUBS

SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share", "~/.cache")
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "NUMBA_CACHE_DIR", "TORCH_HOME", "XDG_CACHE_HOME")


@contextmanager
def watching(*specs: str) -> Iterator[set[Path]]:
    """Yield a set that has the files once the block ends. Use it once, in an isolated process.

    Installed libraries do not count, except the packages that `specs` (`module:name`) lie in.
    """
    packages = {s.rpartition(":")[0].partition(".")[0] for s in specs if not s.startswith(HUBS)}
    files: set[Path] = set()
    opened: list[tuple[Path, int]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            opened.append((Path(os.fsdecode(arguments[0])).absolute(), arguments[2]))

    before = set(sys.modules)
    sys.addaudithook(hook)
    yield files
    written = {path for path, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    files |= set(filter(is_users, {path for path, _ in opened} - written))
    # Tokenizers and safetensors open their files outside Python, so a model's folder counts whole.
    folders = {Path(s[3:]).expanduser().absolute() for s in specs if s.startswith("hf:")}
    folders |= {path.parent for path in files if path.name == "tokenizer_config.json"}
    for folder in folders:
        names = "tokenizer*" if folder == Path.cwd() else "[!.]*"
        files |= set(filter(is_users, folder.glob(names)))
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            path = Path(file).absolute()
            if name.partition(".")[0] in packages or (name not in before and is_users(path)):
                files.add(path)


def is_users(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    if "__pycache__" in path.parts or not real.is_file():
        return False
    # Libraries keep settings and logins in files such as ~/.netrc.
    if path.parent == Path(os.path.expanduser("~")) and path.name.startswith("."):  # noqa: PTH111
        return False
    return not any(real.is_relative_to(folder) for folder in _other_peoples_folders())


@cache
def _other_peoples_folders() -> list[Path]:
    installed = [*site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent]
    caches = [os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)]
    folders = [*installed, Path(layerscope.__file__).parent, *caches, *SYSTEM_FOLDERS]
    resolved = (Path(os.path.expanduser(str(folder))).resolve() for folder in folders)  # noqa: PTH111
    # A project can lie inside one of them, such as a cache on a scratch disk.
    return [folder for folder in resolved if not Path.cwd().is_relative_to(folder)]
