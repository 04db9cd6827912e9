"""Times `cumsum` on Dask arrays beside `dask.array.cumsum`, and prints the tables of docs/dask.md.

memory   on chunks in memory, with the threaded scheduler; takes under a minute
zarr     from Zarr to Zarr, on worker processes of 1 GiB; needs twice the largest size on disk
"""

import argparse
import contextlib
import logging
import resource
import shutil
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np

import scanforge as sf

CONTENDERS = {"scanforge": sf.cumsum, "dask.array": da.cumsum}
MIB, GIB = 2**20, 2**30
# The stored values are whole multiples of this, so that integers give their exact sums.
UNIT = 2.0**-24


def time_in_memory(elements: int, repeats: int) -> None:
    side = 1 << elements.bit_length() // 2
    square = (elements // side, side)
    cases = [
        ("a line", (elements,), (elements // 32,), 0),
        ("columns", square, (square[0] // 32, side), 0),
        ("rows", square, (square[0] // 4, side // 8), 1),
    ]
    print("| scan of | type | scanforge, ms | dask.array, ms | ratio |\n|---|---|--:|--:|--:|")
    for name, shape, chunks, axis in cases:
        for dtype in ("float32", "float64"):
            x = da.random.default_rng(0).random(shape, dtype, chunks=chunks).persist()
            best = dict.fromkeys(CONTENDERS, np.inf)
            for _ in range(repeats):  # in turns, so that both meet the same disturbances
                for contender, cumsum in CONTENDERS.items():
                    start = time.perf_counter()
                    result = cumsum(x, axis).persist(scheduler="threads")
                    best[contender] = min(best[contender], time.perf_counter() - start)
                    del result
            ours, theirs = best.values()
            times = f"{1e3 * ours:.0f} | {1e3 * theirs:.0f} | {theirs / ours:.1f}"
            print(f"| {name} | {dtype} | {times} |", flush=True)


def time_zarr(sizes: list[float], chunk_bytes: int, workers: int, folder: str | None) -> None:
    print("| GiB | | seconds | peak of a worker, MiB | spilled, MiB | largest error, ulp |")
    print("|--:|---|--:|--:|--:|--:|")
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=folder) as root:
            source = new_zarr(Path(root, "source"), int(size * GIB) // 4, chunk_bytes // 4)
            rng = np.random.default_rng(0)
            for (part,) in slices(source):
                source[part] = rng.random(part.stop - part.start, "float32")
            for name, cumsum in CONTENDERS.items():
                target = new_zarr(Path(root, "target"), *source.shape, *source.chunks)
                seconds, peak, spilled = scan_on_cluster(cumsum, source, target, workers, root)
                memory = f"{peak / MIB:.0f} | {spilled / MIB:.0f}"
                error = largest_error(source, target)
                print(f"| {size:g} | {name} | {seconds:.1f} | {memory} | {error:.2f} |", flush=True)
                shutil.rmtree(Path(root, "target"))


def new_zarr(path: Path, length: int, chunk: int):
    import zarr

    return zarr.create_array(
        path, shape=(length,), chunks=(chunk,), dtype="float32", compressors=None
    )


def slices(array):
    return da.core.slices_from_chunks(da.core.normalize_chunks(array.chunks, array.shape))


@contextlib.contextmanager
def local_client(workers: int, folder, silence_logs: int = logging.ERROR):
    """Of worker processes with one thread and 1 GiB each, on the loopback interface."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=GIB,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder),
        silence_logs=silence_logs,
    )
    with cluster, Client(cluster) as client:
        yield client


def scan_on_cluster(cumsum, source, target, workers: int, folder: str):
    """Seconds, and the bytes that a worker held at most and that all wrote to disk."""
    with local_client(workers, folder) as client:
        client.run(warm_up)
        start = time.perf_counter()
        da.store(cumsum(da.from_zarr(source), 0), target, lock=False)
        seconds = time.perf_counter() - start
        peaks, spills = zip(*client.run(memory_used).values(), strict=True)
    return seconds, max(peaks), sum(spills)


def warm_up() -> None:
    """Leaves the imports out of the time."""
    import zarr  # noqa: F401

    sf.cumsum(da.ones(4, chunks=2), 0).compute(scheduler="synchronous")


def memory_used(dask_worker) -> tuple[int, int]:
    spilled = dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, spilled


def largest_error(source, target) -> float:
    """Over every element, against exact integer sums."""
    worst, carry = 0.0, 0
    for (part,) in slices(source):
        exact = np.cumsum((source[part] / UNIT).astype("int64"))
        exact += carry
        carry, found = exact[-1], target[part]
        errors = np.abs((found / UNIT).astype("int64") - exact) / (np.spacing(found) / UNIT)
        worst = max(worst, errors.max())
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    memory, on_disk = commands.add_parser("memory"), commands.add_parser("zarr")
    memory.add_argument("--elements", type=int, default=2**26, help="a power of two")
    memory.add_argument("--repeats", type=int, default=5)
    on_disk.add_argument("--gib", type=float, nargs="+", default=[1.6, 16])
    on_disk.add_argument("--chunk-mib", type=int, default=32)
    on_disk.add_argument("--workers", type=int, default=2)
    on_disk.add_argument("--folder", help="where the arrays lie meanwhile")
    given = parser.parse_args()
    if given.command == "memory":
        time_in_memory(given.elements, given.repeats)
    else:
        time_zarr(given.gib, given.chunk_mib * MIB, given.workers, given.folder)


if __name__ == "__main__":
    main()
