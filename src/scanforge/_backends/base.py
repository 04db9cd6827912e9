"""The interface of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from scanforge._expr.program import MapProgram, ScanProgram
from scanforge._layout import Dim, ScanLayout, WalkLayout

if TYPE_CHECKING:
    from scanforge._expr.walk import WalkProgram

# Takes a launch's words and a stream, which may be a `Capture`.
Run = Callable[[Sequence[int], int], None]
ReduceMany = Callable[[Sequence[int], Sequence[int], int, int], None]


class Step(NamedTuple):
    """A launch as plain data, for native code: `function(record, words, stream)`.

    It returns 0, or the address of a C string that says what failed. Whatever the record points to
    stays for good.
    """

    function: int
    record: bytes


class Capture(int):
    """A stream on which launches are noted down, with their words, and do not run."""

    # Whether the steps will be kept for good, so that they may point to memory that is never freed.
    # If not, a launch that needs such memory adds no step, and the capture is no longer whole.
    is_kept = is_whole = True

    def __init__(self) -> None:
        self.steps: list[tuple[Step, tuple[int, ...]]] = []

    def add(self, step: Step, words: Sequence[int]) -> None:
        self.steps.append((step, tuple(words)))


class Launch(NamedTuple):
    """A kernel bound to one layout. It is cached, and may run in several threads at once.

    `run(words, stream)` takes the address of each array operand's first element and then the
    scalars, all as unsigned 64-bit integers. If `scratch_bytes` is not 0, the last word is the
    address of that much uninitialised device memory, which belongs to this call. The stream may be
    a `Capture`.
    """

    run: Run
    scratch_bytes: int = 0


class Cutting(NamedTuple):
    """Which walks are cut into chunks of time, and into how many. It fixes the bits.

    A walk's width is its lanes after the axis. Its cost is how much dearer a step's map is than
    the cheapest kind, which is diagonal or constant, and in single precision.
    """

    shortest: int
    widest: int
    dearest: int
    # A walk must have this many steps for each unit of its width times its cost, beyond the first.
    steps_per_unit: int
    # How many chunks there should be in all the lanes after the axis together.
    chunks: int
    shortest_chunk: int
    # More maps than this are first composed in groups.
    most_maps: int
    # How many parts a state may have, and how many numbers if they depend on each other.
    most_coupled: int
    # Whether the input that picks a port's entries may differ from lane to lane.
    picks_by_lane: bool
    # Whether a walk's layout may have a `spacing`.
    spaces_saves: bool = False


class Backend(ABC):
    cutting: Cutting | None = None
    # Whether planning a walk only starts to compile it, and its first launch waits for that.
    compiles_ahead = False

    @abstractmethod
    def map(self, program: MapProgram, dims: tuple[Dim, ...]) -> Launch: ...

    @abstractmethod
    def scan(self, program: ScanProgram, layout: ScanLayout) -> Launch: ...

    def walk(self, program: WalkProgram, layout: WalkLayout) -> Launch:
        """Takes every lane through all of its steps, in order."""
        raise NotImplementedError

    def stencil(self, program: MapProgram, lines: int, length: int, step: int) -> Launch | None:
        """A byte for each integer of a dense [lines, length, step] array; None if not offered.

        The program's inputs are the integers below, at and above a position along the middle
        axis, and a byte with 1 set at a line's first position and 2 at its last. A neighbour
        outside the line is arbitrary. The launch takes the array and a new, dense one.
        """
        return None

    def reduce_many(self, program: MapProgram) -> ReduceMany | None:
        """A reducing program of one array, over many in a few launches; None if not offered.

        The result takes the addresses and the element counts of any number of dense, non-empty
        arrays of the program's type, then the verdict's address and the stream.
        """
        return None

    def round_trip(
        self, outward: ScanProgram, back: ScanProgram, layout: ScanLayout
    ) -> Launch | None:
        """Two scans in opposite directions, fused; None if this back end does not fuse them.

        The outputs of `outward` are the first inputs of `back` and are never stored. The other
        inputs, the line inputs and the scalars are the same for both, and `outward` has no line
        outputs. The operands are those of `back` without the unstored inputs.

        If `checkpoint_interval` asks for checkpoints, they are given too, as `scan` wrote them.
        """
        return None

    def checkpoint_interval(
        self, outward: ScanProgram, back: ScanProgram, layout: ScanLayout
    ) -> int:
        """At which a round trip needs checkpoints of `outward`; 0 if it takes none."""
        return 0
