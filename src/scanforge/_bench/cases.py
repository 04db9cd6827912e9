"""One thing to measure."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

# An array of whichever library is at hand.
Array = Any

Shape = tuple[int, ...]
View = Literal["dense", "transposed", "cropped", "stepped"]
Method = Literal["throughput", "gradient", "latency", "startup"]
# The options that take an array.
Marks = Literal["where", "segments", "offsets"]
MARKS: tuple[Marks, ...] = ("where", "segments", "offsets")
# Gates that lead a recurrence off its usual path.
HardGates = Literal["zero gates", "tiny gates"]
HARD_GATES: tuple[HardGates, ...] = ("zero gates", "tiny gates")
Variant = Literal[
    Marks,
    HardGates,
    "constant gate",
    "channel gates",
    "user-written",
    "4x4 matrices",
    "300 arrays",
    "initial and final",
    "stack of 24",
    "1 section",
    "4 sections",
]
# What an input array is filled with.
Contents = Literal[
    "normal", "positive", "special", "gates", "log gates", "factors", Marks, HardGates
]


@dataclass(frozen=True)
class Case:
    suite: str
    function: str
    dtype: str
    name: str
    shape: Shape
    axis: int | None = None
    options: tuple[tuple[str, str | bool], ...] = ()
    view: View = "dense"
    method: Method = "throughput"
    # The name of the case in the same suite that this one is a variation of.
    baseline: str | None = None
    variant: Variant | None = None
    has_peers: bool = True
    # The example that it runs, by its name in `steps.models`.
    model: str = ""

    @property
    def marks(self) -> Marks | None:
        return next((name for name in MARKS if name == self.variant), None)

    @property
    def is_small(self) -> bool:
        """Whether it is timed on the host's clock, and not against a copy."""
        return self.method == "latency" or self.suite == "calls"

    @property
    def depth(self) -> int:
        """How many calls follow each other, each on the result of the last."""
        return 24 if self.variant == "stack of 24" else 1

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of scanforge's call, but for the marks."""
        return dict(self.options) if self.axis is None else dict(self.options, axis=self.axis)

    def __str__(self) -> str:
        return f"{self.function} {self.dtype}, {self.name}"


def shrunk(shape: Shape, elements: int) -> Shape:
    """Halves the longest dimension until at most `elements` are left."""
    lengths = list(shape)
    while math.prod(lengths) > elements:
        lengths[lengths.index(max(lengths))] //= 2
    return tuple(lengths)
