"""Making one result of the `features` or `probes` stage in a worker's process."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from layerscope.console import collecting
from layerscope.errors import LayerscopeError
from layerscope.files import FAILURE, OUTCOME, read_if_whole
from layerscope.pipeline.models import CAPTURE_VERSION
from layerscope.pipeline.prepared import Prepared, read_prepared
from layerscope.pipeline.store import Store
from layerscope.probes.choosing import NAMED
from layerscope.studies import STUDIES


def installed_versions() -> list[object]:
    probes = {name: probe.version for name, probe in NAMED.items()}
    return [CAPTURE_VERSION, probes, {name: study.versions for name, study in STUDIES.items()}]


@dataclass(frozen=True)
class Errand:
    """`write` fills a result's folder. Of the project, it reads only what is listed here."""

    name: str
    stage: str
    key: str
    write: Callable[[Path], None]
    data: Prepared
    results: Sequence[tuple[str, str]] = ()  # the stage and key of each
    files: Sequence[str] = ()  # the user's own
    preload: Sequence[str] = ()
    versions: list[object] = field(default_factory=installed_versions)


def run_errand(errand: Errand, folder: Path, root: Path, threads: int | None) -> list[str]:
    """Store the result in a project, and return what was said. Call it in an isolated process."""
    os.chdir(folder)
    os.environ["DVC_ROOT"] = str(root)
    if errand.versions != installed_versions():
        raise LayerscopeError("It has another version of layerscope.")
    if read_prepared().get(errand.data.key) != errand.data:
        raise LayerscopeError("It sees another project at this one's path.")
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
    store = Store.of(errand.stage)
    with collecting() as said:
        made = store.make(errand.key, errand.write)
    # A failure may be this worker's alone, so it must not become the trial's.
    failure = made / (FAILURE if (made / FAILURE).exists() else OUTCOME)
    if reason := read_if_whole(failure).get("reason"):
        store.forget(errand.key)
        raise LayerscopeError(reason)
    return said
