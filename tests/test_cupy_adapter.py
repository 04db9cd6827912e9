"""CuPy's adapter without CuPy or a GPU: on a mock of the one, and the emulator of the other."""

from fresh_interpreter import run_python

USER = """
import gpu_emulator
import mock_cupy as cupy
import numpy as np
import scanforge as sf

with gpu_emulator.emulating():
    for n in range(1, 5):
        x, w = cupy.asarray(np.ones((3, 1))), cupy.asarray([n * 1.0])
        last, _ = sf.scan(lambda h, x: (w * h + x, None), 0.0, x)
        combined = sf.associative_scan(lambda p, q: w * p + q, x, 0, identity=0)
        sums = sf.cumsum(x, 0, where=[True, n > 3, True])
        assert type(last) is type(combined) is type(sums) is cupy.ndarray
        assert last.tolist() == combined[-1].tolist() == [n * n + n + 1]
        assert sums[-1].tolist() == [2 + (n > 3)]
"""


def test_arrays_from_outside_and_lists_join_cupys_arrays():
    run_python(USER)
