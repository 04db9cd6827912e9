"""One test body runs on every target that its fixture names.

`target`         NumPy, PyTorch on the CPU and, where there is a GPU, CUDA
`torch_target`   the same without NumPy, for gradients
`kernel_target`  one target for each back end, for tests in which the library plays no part

Two marks, on a test or on one of its parameter sets, keep the cost down. Without a GPU, only what
is marked `interpreted` runs the GPU kernels, in Triton's interpreter, at up to a second a call.
With one, `cpu_only` keeps off it what would compile more kernels than it could find faults in.
"""

import pytest
import torch

import scanforge as sf

pytest.register_assert_rewrite("plain_loop", "reference", "refusals", "targets")

from targets import NumPyTarget, TorchTarget  # noqa: E402

GPU = "cuda" if torch.cuda.is_available() else "interpreter"


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: also runs in Triton's interpreter")
    config.addinivalue_line("markers", "cpu_only: does not run on CUDA")


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        targets = [value for name, value in parameters.items() if name.endswith("target")]
        if "interpreter" in targets:
            return item.get_closest_marker("interpreted")
        return not ("cuda" in targets and item.get_closest_marker("cpu_only"))

    items[:] = filter(is_wanted, items)


def _target_fixture(name, targets):
    @pytest.fixture(name=name, params=targets)
    def fixture(request):
        if request.param == "numpy":
            yield NumPyTarget()
        elif request.param == "interpreter":
            import gpu_interpreter

            with gpu_interpreter.interpreting():
                yield TorchTarget(request.param)
        else:
            yield TorchTarget(request.param)

    return fixture


target = _target_fixture("target", ["numpy", "torch", GPU])
torch_target = _target_fixture("torch_target", ["torch", GPU])
kernel_target = _target_fixture("kernel_target", ["numpy", GPU])


@pytest.fixture
def set_threads():
    """`sf.set_num_threads`, undone after the test."""
    before = sf.get_num_threads()
    yield sf.set_num_threads
    sf.set_num_threads(before)
