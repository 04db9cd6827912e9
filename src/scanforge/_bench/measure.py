"""Checking and timing one case for every contender."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from scanforge._bench import filters
from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders import GUESTS, load_contender
from scanforge._bench.contenders.base import Contender
from scanforge._bench.contenders.ours import Scanforge
from scanforge._bench.devices import open_device
from scanforge._bench.devices.base import Stopwatch
from scanforge._bench.expectation import Check
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.inputs import Inputs
from scanforge._bench.results import OURS, Record, Timing, failure, is_ours, new_record
from scanforge._bench.startup import Startup
from scanforge._bench.suites import SUITES
from scanforge._bench.timing import back_to_back, median_seconds

_FEWEST_REPEATS = 5
_VERY_SLOW_SECONDS = 0.5


@dataclass(frozen=True)
class Settings:
    device: str
    peers: tuple[str, ...]
    # Seconds for one measurement; None takes the device's default.
    budget: float | None = None


class Bench:
    def __init__(
        self, settings: Settings, on_turn: Callable[[str | None], object] = lambda _: None
    ):
        """`on_turn` hears which contender is about to run, and None when that one has finished."""
        self._device = open_device(settings.device)
        self._peers = settings.peers
        self._budget = settings.budget or self._device.default_budget
        self._on_turn = on_turn
        self._inputs = Inputs(self._device)
        self._contenders: dict[str, Contender] = {}
        self._startups: dict[Case, Startup] = {}
        # The examples' results from a loop. That takes seconds, so all processes run it at once.
        self._looped: dict[Case, Array] = {}
        # The size and the time of the copy that closed the previous case.
        self._last_copy = 0, math.inf
        # What is not tried again: a compiler can take seconds to fail, and once is enough.
        self.given_up: dict[tuple[Case, str], Timing] = {}

    def prepare(self, case: Case) -> None:
        """Compiles for `case` and then holds no memory, as other processes are doing the same."""
        if case.method == "startup":
            self._startups[case] = Startup(self._device.name, case)
            return
        # The other processes may have left no memory. Then `measure` does the compiling.
        with suppress(RuntimeError, MemoryError):
            self._prepare_reference(case)
        try:
            inputs = self._inputs.of(case)
        except (RuntimeError, MemoryError):
            pass
        else:
            for name in self._entrants(case):
                self._prepare_contender(name, case, inputs)
            del inputs
        self._inputs.clear()
        self._device.free_memory()

    def _prepare_reference(self, case: Case) -> None:
        if case.model:
            self._looped[case] = self._loop(case, self._inputs.of(case))
        else:  # it has kernels to load
            small = replace(case, shape=tuple(min(length, 4) for length in case.shape))
            self._expect(small, self._inputs.of(small))

    def _loop(self, case: Case, inputs: Sequence[Array]) -> Array:
        from scanforge._bench.steps.tensors import looped

        results = (
            self._looped.pop(case) if case in self._looped else looped(self._device, case, inputs)
        )
        self._device.free_memory()  # the states of all steps
        return results

    def _prepare_contender(self, name: str, case: Case, inputs: Sequence[Array]) -> None:
        if (case, name) in self.given_up:
            return
        with self._turn(name):
            try:
                self._contender(name, case).prepare(case, inputs)
            except Exception as error:  # `measure` reports it
                if not is_ours(name) and "out of memory" not in str(error).lower():
                    self.given_up[case, name] = _peer_failure(error)

    def measure(self, case: Case) -> Record:
        record = new_record(case)
        if case.method == "startup":
            startup = self._startups.pop(case, None) or Startup(self._device.name, case)
            record["timings"] = startup.measure()
            return record
        try:
            inputs = self._inputs.of(case)
            expectation = self._expect(case, inputs)
        except (RuntimeError, MemoryError) as error:
            note = f"cannot be checked: {failure(error)['note']}"
            record["timings"][OURS] = Timing(status="failed", note=note)
            return record
        size = 0 if case.is_small else _copy_size(case, inputs)
        if size and size != self._last_copy[0]:
            self._time_copy(size)
        for name in self._entrants(case):
            with self._turn(name):
                try:
                    timing = self.given_up.get((case, name)) or self._check_and_time(
                        name, case, inputs, expectation
                    )
                except Exception as error:
                    timing = failure(error) if is_ours(name) else _peer_failure(error)
            record["timings"][name] = timing
        if size:
            # A disturbed copy would flatter every contender, so the faster of two counts.
            before = self._last_copy[1]
            record["copy_seconds"] = copy = min(before, self._time_copy(size))
            for timing in record["timings"].values():
                if "seconds" in timing:
                    timing["copies"] = _rounded(timing["seconds"] / copy)
        return record

    @contextmanager
    def _turn(self, contender: str) -> Iterator[None]:
        self._on_turn(contender)
        with warnings.catch_warnings():
            if not is_ours(contender):  # a peer's warnings would only tear the progress bar
                warnings.simplefilter("ignore")
            yield
        self._device.wait()  # a fault on the GPU shows now, not in the next contender's turn
        self._on_turn(None)

    def _entrants(self, case: Case) -> list[str]:
        admitted = SUITES[case.suite].peers if case.has_peers else ()
        peers = [name for name in self._peers if admitted is None or name in admitted]
        hosts = [name for name in peers if name in GUESTS and SUITES[case.suite].has_guests]
        if self._device.name == "cuda":  # whose own arrays are tensors
            hosts = [name for name in hosts if name != "torch"]
        return [OURS, *(GUESTS[name][0] for name in hosts), *peers]

    def _contender(self, name: str, case: Case) -> Contender:
        if name == OURS and case.method == "gradient":
            name = GUESTS["torch"][0]
        if name not in self._contenders:
            device = self._device
            contender = Scanforge(device) if name == OURS else load_contender(name, device)
            self._contenders[name] = contender
        return self._contenders[name]

    def _expect(self, case: Case, inputs: Sequence[Array]) -> Check:
        if case.model:
            from scanforge._bench.steps import tensors

            return tensors.expectation(self._device, case, self._loop(case, inputs))
        if case.suite == filters.SUITE:
            return filters.expectation(self._device, case, inputs)
        function = FUNCTIONS[case.function]
        reference = function.gradient_reference if case.method == "gradient" else function.reference
        assert reference is not None
        return reference(self._device, case, *inputs)

    def _time_copy(self, size: int) -> float:
        copy = self._device.copier(size)
        copy()
        self._last_copy = size, self._median(self._device.stopwatch(copy), _FEWEST_REPEATS)[0]
        return self._last_copy[1]

    def _check_and_time(
        self, name: str, case: Case, inputs: Sequence[Array], expectation: Check
    ) -> Timing:
        contender = self._contender(name, case)
        call = contender.bind(case, inputs)
        start = time.perf_counter()
        result = contender.hand_back(call())
        first_seconds = time.perf_counter() - start
        if is_ours(name) and (mismatch := expectation.mismatch(result)):
            return Timing(status="wrong", note=mismatch)
        timing = Timing(
            status="ok" if is_ours(name) or expectation.is_roughly(result) else "inexact"
        )
        del result
        # No peer compiles during a call on the CPU, so a call this long has nothing to warm up.
        if not is_ours(name) and self._device.name == "cpu" and first_seconds > _VERY_SLOW_SECONDS:
            return timing | {"seconds": _rounded(first_seconds), "repeats": 1}

        stopwatch = (
            back_to_back(call, contender.finish) if case.is_small else contender.stopwatch(call)
        )
        at_least = _FEWEST_REPEATS if is_ours(name) else 1
        timing["seconds"], timing["repeats"] = self._median(stopwatch, at_least)
        has_memory = case.method == "gradient" and not case.is_small
        if has_memory and (peak := contender.peak_bytes(call)) is not None:
            # The output and the gradients are as large as the inputs and the cotangent.
            extra = peak - sum(array.nbytes for array in inputs)
            timing["extra_arrays"] = round(extra / inputs[0].nbytes, 3)
            timing["peak_bytes"] = peak
        return timing

    def _median(self, stopwatch: Stopwatch, at_least: int) -> tuple[float, int]:
        seconds, repeats = median_seconds(stopwatch, self._budget, at_least)
        return _rounded(seconds), repeats


def _peer_failure(error: Exception) -> Timing:
    timing = failure(error)
    if isinstance(error, NotImplementedError | TypeError) or "not implemented" in timing["note"]:
        timing["status"] = "unsupported"
    return timing


def _copy_size(case: Case, inputs: Sequence[Array]) -> int:
    """A copy reads half the bytes that it moves and writes the other half."""
    if case.suite == filters.SUITE:
        return int(inputs[0].nbytes)
    if case.model:
        sizes = [int(array.nbytes) for array in inputs]
        if case.method != "gradient":
            return (sum(sizes) + case.elements * int(inputs[0].itemsize)) // 2
        # Both passes read the arguments, and write a result or gradients of their size.
        return (3 * sum(sizes[:-1]) + 2 * sizes[-1]) // 2
    function = FUNCTIONS[case.function]
    if case.method == "gradient":
        return int(function.gradient_unit[0] * inputs[0].nbytes // 2)
    return int(sum(array.nbytes for array in inputs) + function.result_bytes(case)) // 2


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
