"""Numba's kernels need no writable folder, and leave its settings alone until they train."""

import subprocess
import sys

NOTHING_WRITABLE = """
import tempfile
import numba, numpy as np, torch

def refuse(*arguments, **options):
    raise PermissionError("read-only")

tempfile.TemporaryFile = refuse  # Numba tries each cache folder with this.
before = list(numba.config.THREADING_LAYER_PRIORITY)

from layerscope.studies.oyallon import fused, network
from layerscope.numerics import cpu_kernels

powers = cpu_kernels.scaled_exp(None, np.ones(3), 1.0, -5.0, 5.0)
np.testing.assert_allclose(powers, np.e)
assert cpu_kernels._scaled_exp.stats.cache_path is None
assert numba.config.THREADING_LAYER_PRIORITY == before

x, norm = torch.randn(2, 3, 4, 4), torch.nn.BatchNorm2d(3, affine=False)
torch.testing.assert_close(fused.normalise_rectify_drop(x, norm, 3, 0.0), norm(x).relu())
assert numba.config.THREADING_LAYER_PRIORITY[0] == "omp"
"""


def test_kernels_compile_without_a_cache_and_change_no_setting_on_import():
    done = subprocess.run([sys.executable, "-c", NOTHING_WRITABLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_are_cached_where_that_is_possible():
    from layerscope.numerics import cpu_kernels

    assert cpu_kernels._scaled_exp.stats.cache_path
