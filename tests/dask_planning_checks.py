"""Run by `test_dask_planning.py`, in a process where Dask's query planning is on."""

import collections
import warnings

import dask
import dask.array as da
import numpy as np
from dask.array import core

import scanforge as sf

warnings.simplefilter("error")
assert da.Array is not core.Array


def check(result, expected):
    assert isinstance(result, da.Array)
    np.testing.assert_array_equal(result.compute(), expected)


values = np.arange(24.0).reshape(4, 6) % 7
x = da.from_array(values - 1, chunks=(3, 4)) + 1
sums = values.cumsum(1)
check(sf.cumsum(x, 1), sums)
check(sf.cumsum(x), values.cumsum())
check(sf.cumsum(core.from_array(values, 2), 1), sums)
check((sf.cumsum(sf.cumsum(x, 1), 1) * 2)[1:].sum(0), 2 * sums.cumsum(1)[1:].sum(0))
check(sf.cumsum(x, 1).persist(), sums)
check(sf.cumsum(da.ones((0, 3), chunks=2)), [])
check(sf.cumsum(x, 1, where=x.rechunk(2) > 2), (values * (values > 2)).cumsum(1))
check(sf.array_api.cumulative_sum(x, axis=1), sums)

results = sf.cumsum(x, 1, initial=x[:, 0], return_final=True)
for found, expected in zip(dask.compute(*results), (sums.T, sums[:, -1]), strict=True):
    np.testing.assert_array_equal(found.T, expected + values[:, 0])

Pair = collections.namedtuple("Pair", "first second")
pair = sf.associative_scan(
    lambda p, q: (p.first + q.first, p.second + q.second), Pair(x, 2 * x), 1, identity=(0, 0)
)
check(pair.second, 2 * sums)

totals, running = sf.scan(lambda h, x: (h + x["a"], h + x["a"]), 0.0, {"a": x}, 1)
check(running, sums)
check(totals, sums[:, -1])
check(sf.scan(lambda h, x: (h + x, None), 1.0, x[0], offsets=[0, 0, 6])[0], [1, 16])
check(sf.scan(lambda h, x: (h + x, None), 0.0, x[0], segments=da.arange(6, chunks=4) // 3)[0], 12)

check(sf.isinf(x + np.inf), np.full(values.shape, True))
check(sf.nextafter(x, values[0]), np.nextafter(values, values[0]))
check(sf.all_finite(x), True)
check(sf.all_finite([x, values, x + np.inf]), False)
print("passed")
