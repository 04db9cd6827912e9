"""Scans on a real cluster of worker processes, which listens on the loopback interface only."""

import logging
import os
import signal
import sys

import dask
import dask.array as da
import numpy as np
import plain_loop
import pytest
import time_dask
from reference import assert_identical, sample

import scanforge as sf

distributed = pytest.importorskip("distributed")


def test_a_cluster_gives_the_same_bits_even_if_a_worker_is_killed(tmp_path):
    values, ids = sample((24 * 50,), "float64"), np.arange(24 * 50) // 420
    x = da.from_array(values, 50)
    test_process, fuse = os.getpid(), tmp_path / "fuse"

    def kill_once(chunk, block_id):
        """The worker that first gets this far into the scan dies, with all the totals it holds."""
        if block_id == (14,) and os.getpid() != test_process and not fuse.exists():
            fuse.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    sums = sf.cumsum(x, segments=ids)
    custom = sf.associative_scan(lambda p, q: p + q + 0.25, x, identity=-0.25, reverse=True)
    expected = dask.compute(sums, custom, scheduler="synchronous")
    plain_loop.assert_follows("cumsum", expected[0], values, axis=0, segments=ids)

    with time_dask.local_client(2, tmp_path, silence_logs=logging.CRITICAL) as client:
        workers = client.run(os.getpid).values()
        assert_identical(custom.compute(), expected[1])
        assert_identical(sums.map_blocks(kill_once, meta=x._meta).compute(), expected[0])
    assert int(fuse.read_text()) in workers


@pytest.mark.slow
def test_from_zarr_to_zarr(monkeypatch, capsys, tmp_path):
    arguments = ["zarr", "--gib", "0.02", "--chunk-mib", "1", "--folder", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["time_dask.py", *arguments])
    time_dask.main()
    ours, theirs = (row.split("|") for row in capsys.readouterr().out.splitlines()[2:])
    assert float(ours[-2]) <= 0.5 < float(theirs[-2])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_table_of_times_in_memory(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["time_dask.py", "memory", "--elements", "4096"])
    time_dask.main()
    assert len(capsys.readouterr().out.splitlines()) == 2 + 6
