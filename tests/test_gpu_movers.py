"""Rows of a tile at every alignment, on their way to shared memory and back."""

import numpy as np
import pytest
from targets import describe

import scanforge as sf


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("shape", [(2, 3001), (3, 1501), (19, 601), (700, 401)], ids=describe)
def test_rows_of_a_wider_array(gpu, dtype, shape):
    """The margins of `out` show a write beyond a row."""
    rows, lanes = shape
    for first, margin, out_first in (0, 0, 0), (1, 1, 1), (3, 15, 2), (2, 7, 5):
        wide = np.random.default_rng(first).integers(-99, 99, (rows, lanes + margin)).astype(dtype)
        expected = np.full((rows, lanes + 15 - margin + out_first), 77, dtype)
        out, place = gpu.array(expected, writable=True), slice(out_first, out_first + lanes)
        x = wide[:, first : first + lanes]
        sf.cumsum(gpu.array(x), 0, dtype=gpu.dtype(dtype), out=out[:, place])
        expected[:, place] = x.cumsum(0, dtype)
        assert np.array_equal(gpu.numpy(out), expected)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("hop", [2, 3, 5])
def test_rows_that_overlap(gpu, dtype, hop):
    line = np.random.default_rng(0).integers(-99, 99, 2000).astype(dtype)
    x = np.lib.stride_tricks.sliding_window_view(line, 401)[::hop]
    assert np.array_equal(gpu.run(sf.cummax, x, 0), np.maximum.accumulate(x))
