"""Reading a feature file many times is cheap, holds nothing open, and is never stale."""

import os
import pickle
import zipfile
from unittest.mock import patch

import numpy as np
import psutil
import pytest

from layerscope import LayerscopeError
from layerscope.feature_files import NpzArrays

ROWS = np.arange(12.0).reshape(4, 3)


@pytest.fixture(params=[np.savez, np.savez_compressed])
def path(request, tmp_path):
    request.param(tmp_path / "f.npz", a=ROWS, b=-ROWS)
    return tmp_path / "f.npz"


def test_reads_parse_no_directory_and_leave_no_file_open(path):
    arrays = pickle.loads(pickle.dumps(NpzArrays(path)))
    with patch.object(zipfile, "ZipFile", side_effect=AssertionError):
        np.testing.assert_equal(dict(arrays), {"a": ROWS, "b": -ROWS})
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    path.unlink()
    with pytest.raises(LayerscopeError, match="no file"):
        arrays["a"]


def test_other_arrays_in_its_place_are_refused(path):
    arrays = NpzArrays(path)
    np.savez(path.with_name("new.npz"), a=ROWS, b=ROWS)
    path.with_name("new.npz").replace(path)
    with pytest.raises(LayerscopeError, match=r"f\.npz has changed"):
        arrays["a"]


def test_a_change_that_the_file_system_hides_is_refused(path):
    arrays, status = NpzArrays(path), path.stat()
    np.savez(path, a=ROWS[:2], b=ROWS)
    with patch.object(os, "fstat", return_value=status), pytest.raises(LayerscopeError):
        arrays["a"]


def test_the_same_arrays_in_its_place_still_serve(path):
    arrays = NpzArrays(path)
    np.savez(path.with_name("new.npz"), b=-ROWS, a=ROWS)
    path.with_name("new.npz").replace(path)
    np.testing.assert_equal(arrays["b"], -ROWS)
