"""A short run of the fuzzer, and proof that it would notice each kind of fault."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from fresh_interpreter import finish, start_python
from fuzzing.dice import Dice
from fuzzing.memory import NumPyMemory

FUZZER = str(Path(__file__).with_name("fuzz.py"))


def fuzz(*arguments):
    return finish(start_python(FUZZER, "--seed", "0", *arguments), timeout=600)


def test_a_short_run_on_the_cpu():
    assert "100 cases passed and 0 failed" in fuzz("--cases", "100")


@pytest.mark.slow
def test_a_short_run_on_cuda_or_in_the_emulator():
    device = "cuda" if torch.cuda.is_available() else "emulator"
    assert "12 cases passed and 0 failed" in fuzz("--cases", "12", "--device", device)


def test_a_write_outside_an_output_is_noticed():
    memory = NumPyMemory(Dice(0, 0, 100))
    out = memory.allocate((5,), [0], "uint8")
    out[:] = 1
    memory.verify()
    memory.place(np.ones(5, "uint8")).array[0] = 2
    with pytest.raises(AssertionError, match="were written"):
        memory.verify()


@pytest.mark.parametrize("index", ["-1", "pages.size"])
def test_a_read_beside_guarded_pages_ends_the_process(index):
    source = f"""
import ctypes, resource
from guard_pages import guarded_pages
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
pages = guarded_pages(100)
print(pages[0], pages[-1], flush=True)
ctypes.string_at(pages.ctypes.data + {index}, 1)
"""
    process = start_python("-c", source)
    assert process.communicate()[0] == "255 255\n"
    assert -process.returncode in (signal.SIGSEGV, signal.SIGBUS)
