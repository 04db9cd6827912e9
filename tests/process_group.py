"""Processes that form a gloo group on the loopback interface, and run what a test sends them."""

import contextlib
import datetime
import multiprocessing
import os
import traceback

import torch.distributed as dist

_PATIENCE = 60  # seconds
# The last two are slow to import, and autograd wants them.
_PRELOADED = [
    "pytest",
    "torch",
    "torch.fx.experimental.symbolic_shapes",
    "torch._decomp.decompositions_for_jvp",
]


def _serve(rank, size, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=_PATIENCE)
    dist.init_process_group("gloo", f"file://{store}", timeout, size, rank)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except BaseException:
            pipe.send((None, f"on rank {rank}: {traceback.format_exc()}"))


class Group:
    def __init__(self, pipes):
        self._pipes, self.size = pipes, len(pipes)

    def run(self, function, *arguments):
        """What a module-level function returns on each rank."""
        for pipe in self._pipes:
            pipe.send((function, arguments))
        replies = [p.recv() if p.poll(2 * _PATIENCE) else (None, "no reply") for p in self._pipes]
        errors = [error for _, error in replies if error]
        assert not errors, "\n".join(errors)
        return [result for result, _ in replies]


@contextlib.contextmanager
def started(size, folder):
    # They are forked from one server, so that PyTorch is imported only once for all of them.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    pipes, processes = [], []
    for rank in range(size):
        ours, theirs = context.Pipe()
        arguments = (rank, size, folder / "store", theirs)
        pipes.append(ours)
        processes.append(context.Process(target=_serve, args=arguments, daemon=True))
        processes[-1].start()
        theirs.close()
    try:
        yield Group(pipes)
    finally:
        for process in processes:
            process.kill()
            process.join()
