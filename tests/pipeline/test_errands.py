"""What becomes of an errand that a worker cannot do, or whose files are too large to send."""

import os
from dataclasses import replace
from functools import partial

import pytest

from layerscope.console import collecting
from layerscope.errors import LayerscopeError
from layerscope.pipeline import parcels
from layerscope.pipeline.delegating import delegate
from layerscope.pipeline.errands import Errand
from layerscope.pipeline.outcomes import write_failure
from layerscope.pipeline.params import load_params
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.store import Store


def errand(name, write):
    return Errand(name, "features", name, write, read_prepared()["stripes"])


class Deadly:
    """It ends the process that receives it."""

    def __reduce__(self):
        return os._exit, (1,)


WRITE = partial(parcels.write_files, files={"file": b"content"})


def test_a_worker_that_dies_or_fails_leaves_its_errand_to_the_driver(project):
    project.edit("sweep.workers", 2)
    with project.as_current_folder(), collecting() as said:
        store = Store.of("features")
        errands = [
            errand("dead", Deadly()),
            errand("failed", partial(write_failure, reason="ran out of memory")),
            replace(errand("older", WRITE), versions=[]),
            errand("good", WRITE),
        ]
        delegate("", store, errands, load_params())
        assert [each.key for each in errands if store.find(each.key)] == ["good"]
    reasons = dict(line.split(": the driver takes over from a worker. ") for line in said)
    assert reasons == {
        "dead": "Its process was killed, perhaps for lack of memory.",
        "failed": "ran out of memory",
        "older": "It has another version of layerscope.",
    }


def test_large_files_go_by_a_shared_disk(project, tmp_path, monkeypatch):
    with project.as_current_folder():
        store, parcel = Store.of("features"), parcels.Parcel.of(errand("large", WRITE))
        data = parcel.errand.data.path
        monkeypatch.setattr(parcels, "MOST_BYTES_SHIPPED", 0)
        apart = replace(parcel, folder=tmp_path / "absent")
        assert apart.run(data.read_bytes(), tmp_path, 1)[1] == {"large": {"file": b"content"}}
        with pytest.raises(LayerscopeError, match="no disk is shared"):
            apart.run(data, tmp_path, 1)
        assert not store.find("large")
        assert parcel.run(data.read_bytes(), tmp_path, 1)[1] == {}
        assert store.find("large")
