"""The thread count, and calls from several Python threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from reference import assert_scan, sample
from targets import LONG

import scanforge as sf


def test_there_is_at_least_one_thread():
    count = sf.get_num_threads()
    assert type(count) is int
    assert count >= 1


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_count_that_is_set_is_read_back(set_threads, count):
    set_threads(count)
    assert sf.get_num_threads() == count


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None])
def test_a_bad_count_is_refused_and_changes_nothing(set_threads, count):
    set_threads(3)
    with pytest.raises((TypeError, ValueError), match=str(count)):
        set_threads(count)
    assert sf.get_num_threads() == 3


def test_concurrent_calls_do_not_disturb_each_other(target):
    inputs = [sample(LONG, "int64", seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(sf.cumsum, [target.array(x) for x in inputs]))
    for x, result in zip(inputs, results, strict=True):
        assert_scan("cumsum", target.numpy(result), x)
