"""Results keep their order across Dask's chunks."""

import dask
import dask.array as da
import numpy as np
import pytest
from ordering import COURSES, ORDERED, assert_ordered, crossed, weights
from ordering_in_blocks import OPTION_SETS, case, check
from reference import FLOATS, assert_identical

import scanforge as sf

# Uneven, with empty chunks and a chunk of one.
CHUNKS = (0, 200, 1, 150, 149, 0, 300, 13, 187, 100, 400, 0)


def in_chunks(target, scan, x, axis, chunks, **options):
    def cut(value):
        if np.shape(value) != x.shape:
            return target.array(value) if np.asarray(value).dtype == x.dtype else value
        return da.from_array(target.array(value), chunks, asarray=False)

    lazy = getattr(sf, scan)(cut(x), axis, **{name: cut(v) for name, v in options.items()})
    (result,) = dask.compute(lazy, scheduler="synchronous")
    return tuple(map(target.numpy, result)) if isinstance(result, tuple) else target.numpy(result)


@pytest.mark.parametrize(
    ("scan", "way", "dtype", "names"), crossed(COURSES, FLOATS, OPTION_SETS, every=11)
)
def test_options(chunk_target, scan, way, dtype, names):
    x, options = case(scan, way, dtype, names)
    check(scan, in_chunks(chunk_target, scan, x, 1, (-1, CHUNKS), **options), x, **options)


@pytest.mark.parametrize(("scan", "dtype"), crossed(ORDERED, FLOATS, every=5))
def test_a_line_that_needs_pinning_changes_no_bit_of_its_neighbours(chunk_target, scan, dtype):
    x, _ = case(scan, 1, dtype, "")
    together, apart = (in_chunks(chunk_target, scan, x, 1, (n, CHUNKS)) for n in (24, 2))
    assert_identical(apart, together)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("scan", "way"), COURSES)
@pytest.mark.parametrize(("shape", "chunks"), [((2**24,), 50_021), ((2**18, 64), (5_003, 64))])
def test_many_weights(chunk_target, scan, way, dtype, shape, chunks):
    x = weights(scan, shape, dtype, way, 0)
    assert assert_ordered(scan, in_chunks(chunk_target, scan, x, 0, chunks), x, 0) > x.size // 2
