"""Large results on the host lie in memory that is marked for huge pages."""

import importlib.util
from pathlib import Path

import pytest
from fresh_interpreter import run_python

pytestmark = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the kernel has no huge pages"
)

ONES = {
    "torch": "torch.ones(2**22)",
    "paddle": "paddle.ones([2**22])",
    "jax": "jax.numpy.ones(2**22, device=jax.devices('cpu')[0])",
}
SCRIPT = """
import numpy, {library}, scanforge

y = numpy.from_dlpack(scanforge.cumsum({ones}))
middle = y[len(y) // 2 :].ctypes.data
for line in open("/proc/self/smaps"):
    head, *rest = line.split()
    if not head.endswith(":"):
        start, end = (int(edge, 16) for edge in head.split("-"))
    elif head == "VmFlags:" and start <= middle < end:
        print(y[-1] == 2**22, "hg" in rest)
"""


@pytest.mark.parametrize(
    ("library", "setting"), [("torch", "1"), ("paddle", "1"), ("jax", "1"), ("jax", "0")]
)
def test_a_large_result_asks_for_them_unless_that_is_turned_off(library, setting):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    script = SCRIPT.format(library=library, ones=ONES[library])
    assert run_python(script, NUMPY_MADVISE_HUGEPAGE=setting) == f"True {setting == '1'}"
