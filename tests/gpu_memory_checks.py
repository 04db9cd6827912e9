"""Ragged and misaligned arrays through every schedule, each in an allocation of its exact size.

`test_gpu_emulated.py` runs this under AddressSanitizer, which then sees any stray access to an
array, to scratch memory or to shared memory.
"""

import sys
from types import SimpleNamespace

import gpu_emulator
import numpy as np
import small_tiles
import walks

import scanforge as sf
from scanforge._engine.walk import Extent

# The usual targets would import PyTorch, which is slow under the sanitizer.
_HOST = SimpleNamespace(array=np.asarray, numpy=np.asarray)


def numbers(*shape, dtype="int16", skew=1):
    """Its last element ends the allocation. So does its first, if it has no `skew`."""
    count = np.prod(shape) + skew
    return (np.arange(count) * 7 % 5).astype(dtype)[skew:].reshape(shape)


def check_scans():
    for skew in (0, 1):
        for shape in [(5, 37), (3, 1003)]:
            x = numbers(*shape, skew=skew)
            assert np.array_equal(sf.cumsum(x, 1, dtype="int16"), x.cumsum(1))
        wide = numbers(3, 1003, skew=skew)
        for x in [numbers(90, 48, skew=skew), numbers(90, 67, skew=skew)[::-1, :49], wide]:
            result = sf.cumsum(x, 0, dtype="int16", reverse=True)
            assert np.array_equal(result, x[::-1].cumsum(0)[::-1])
    x = numbers(701, 6, dtype="float32")[:, 1::2]
    assert np.array_equal(sf.cumsum(x, 0, include_initial=True)[1:], x.cumsum(0))
    ids = np.arange(700, dtype="int32") // 7
    assert sf.cumsum(np.ones(700, "int32"), segments=ids).tolist() == [*range(1, 8)] * 100
    for shape, reverse in ((1003,), True), ((90, 19), False):
        terms = np.full(shape, -29, "float32")
        assert (sf.linear_recurrence(30, terms, 0, initial=1, reverse=reverse) == 1).all()
    clamped = sf.associative_scan(
        lambda h, x: sf.math.maximum(h + x, 0), -np.ones((3, 30_001)), 1, identity=0, initial=9.0
    )
    assert clamped.sum() == 3 * sum(range(9))


def check_maps():
    for x in [numbers(5003, dtype="float32", skew=0), numbers(67, 99, dtype="float32").T]:
        toward = np.ones(x.shape, x.dtype)
        assert np.array_equal(sf.nextafter(x, toward), np.nextafter(x, toward))
    arrays = [numbers(size, dtype="float16", skew=size % 3) for size in (1, 7, 8, 9, 5001)]
    assert sf.all_finite(arrays)
    arrays[-1][-1] = np.inf
    assert not sf.all_finite(arrays)


def check_walks():
    """A team that splits a core, one that splits the steps, a lone thread, and loops."""
    samples = walks.selective(16, True, reverse=True), walks.costly(), walks.SAMPLES["entries"]()
    for sample in samples:
        for lanes in (2, 40), (1, 37):
            walks.check(_HOST, sample, Extent(37, lanes, 5))
    walks.check(_HOST, walks.matrices(15), Extent(3, (1, 2)))


if __name__ == "__main__":
    with gpu_emulator.emulating(flags=("-Og", "-fsanitize=address")):
        if "--read-too-far" in sys.argv:
            sf.cumsum(
                np.lib.stride_tricks.as_strided(numbers(5, 1000), (5, 1003)), 1, dtype="int16"
            )
        with small_tiles.shrunk("several looks"):
            check_scans()
        check_maps()
        check_walks()
