"""One test body runs on every target that its fixture names.

`target`        NumPy, PyTorch on the CPU and, where there is a GPU, CUDA
`torch_target`  the same without NumPy
`cpu_target`    the same without CUDA, for tests that would compile many kernels

Without a GPU, a test marked `interpreted` also runs the GPU kernels in Triton's interpreter. That
takes up to a second for each call, so only small tests carry the mark.
"""

import pytest
import torch

import scanforge as sf

pytest.register_assert_rewrite("reference", "targets")

from targets import NumPyTarget, TorchTarget  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: also runs in Triton's interpreter")


def pytest_generate_tests(metafunc):
    if torch.cuda.is_available():
        gpu = ["cuda"]
    else:
        gpu = ["interpreter"] if metafunc.definition.get_closest_marker("interpreted") else []
    for fixture, names in {
        "target": ["numpy", "torch", *gpu],
        "torch_target": ["torch", *gpu],
        "cpu_target": ["numpy", "torch"],
    }.items():
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, names, indirect=True)


def _enter_target(request):
    if request.param == "numpy":
        yield NumPyTarget()
    elif request.param == "interpreter":
        import gpu_interpreter

        with gpu_interpreter.interpreting():
            yield TorchTarget(request.param)
    else:
        yield TorchTarget(request.param)


target = pytest.fixture(_enter_target, name="target")
torch_target = pytest.fixture(_enter_target, name="torch_target")
cpu_target = pytest.fixture(_enter_target, name="cpu_target")


@pytest.fixture
def set_threads():
    """`sf.set_num_threads`, undone after the test."""
    before = sf.get_num_threads()
    yield sf.set_num_threads
    sf.set_num_threads(before)
