"""Random calls, judged by the references. `tests/fuzz.py` runs them."""

import contextlib

from fuzzing import ieee, scans, steps
from fuzzing.dice import Dice
from fuzzing.memory import AlignedMemory, CudaMemory, NumPyMemory, TorchMemory, allocating_from

_KINDS = (
    *[scans.check_family] * 6,
    scans.check_gradients,
    scans.check_custom_operator,
    steps.check_step,
    steps.check_step_gradients,
    ieee.check_predicate,
    ieee.check_spacing,
)
_WITH_GRADIENTS = (scans.check_gradients, steps.check_step_gradients)
# The most elements in an array. Few cases come near it.
ELEMENTS = {"cpu": 2**20, "cuda": 2**21, "emulator": 2**17}


class Fuzzer:
    """Takes over the process's allocators, so it needs a process of its own."""

    def __init__(self, device, stack: contextlib.ExitStack):
        self.device, self.memory = device, None
        if device == "emulator":
            import gpu_emulator

            stack.enter_context(gpu_emulator.emulating())
        stack.enter_context(allocating_from(lambda: self.memory))

    def run(self, seed, case):
        """Raises if the case fails. `self.memory.calls` then describes what was called."""
        dice = Dice(seed, case, ELEMENTS[self.device])
        check = dice.pick(_KINDS)
        plain = AlignedMemory if self.device == "emulator" else NumPyMemory
        on_host = TorchMemory if dice.chance(0.3) or check in _WITH_GRADIENTS else plain
        self.memory = (CudaMemory if self.device == "cuda" else on_host)(dice)
        check(dice, self.memory)
