"""The cases of each suite."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from scanforge._bench import filters
from scanforge._bench.cases import HARD_GATES, MARKS, Case, Shape, Variant, View, shrunk
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.steps.cases import first_steps, steps

# At 2^26 elements: name -> shape and axis.
GRID: dict[str, tuple[Shape, int]] = {
    "flat": ((2**26,), 0),
    "few rows": ((64, 2**20), 1),
    "vocabulary": ((512, 131072), 1),
    "rows": ((16384, 4096), 1),
    "short rows": ((2**20, 64), 1),
    "middle": ((16, 4096, 1024), 1),
    "tall": ((2**20, 64), 0),
}
# Sizes that are no power of two, most with lengths that are no multiple of a vector.
ODD_GRID: dict[str, tuple[Shape, int]] = {
    "odd flat": ((50000017,), 0),
    "odd few rows": ((37, 1300021), 1),
    "odd vocabulary": ((400, 151936), 1),
    "odd rows": ((9001, 6007), 1),
    "odd short rows": ((700001, 77), 1),
    "odd middle": ((12, 3000, 1536), 1),
    "layer": ((8, 2048, 2560), 1),
    "odd tall": ((700001, 77), 0),
    "images": ((3, 1080, 1920, 8), 2),
}

_REVERSE = (("reverse", True),)
_EXCLUSIVE = (("exclusive", True),)
_sum = functools.partial(Case, "programs", "cumsum")
_log_sum = functools.partial(Case, "programs", "logcumsumexp", "float32")
_recurrence = functools.partial(Case, "programs", "linear_recurrence")

_PROGRAMS = (
    _sum("float32", "one vocabulary", (1, 32000), 1),
    _sum("float32", "vocabularies", (192, 131072), 1),
    _sum("float32", "oscillator phases", (16, 64000, 100), 1),
    _sum("float32", "chunks", (1, 32, 32, 64), 3),
    _sum("bfloat16", "gates", (8, 4096, 16, 128), 1, (("dtype", "float32"),)),
    _sum("float32", "packed rays", (2**18,), 0, _EXCLUSIVE, variant="segments"),
    _sum("float32", "narrow, down", (10**7, 3), 0),
    _sum("float32", "narrow, across", (10**7, 3), 1),
    _log_sum("attention", (24, 1024, 32, 32), 1),
    _log_sum("rankings", (64, 240), 1, _REVERSE, variant="where"),
    *(_log_sum(f"line of {length}", (length,), 0) for length in (256, 4096, 65536, 10**6)),
    _recurrence("float32", "gated layer", (4, 512, 512), 1),
    _recurrence("float32", "long signal", (10**7,), 0),
    _recurrence("complex64", "state space", (32, 16384, 128), 1, variant="channel gates"),
    _recurrence("float32", "returns", (2048, 128, 1), 0, _REVERSE),
)

# By suite, where not float32 alone. None leaves the choice to the function.
_USUAL_DTYPES = {
    "grid": None,
    "gradient": None,
    "odd": ("float32", "bfloat16"),
    "training": ("float32", "bfloat16"),
}
_RANDOM_SHAPES = 200
_HOSTS = ("torch", "jax", "cupy", "paddle")
SMALL_CALL = "line of 100"


@dataclass(frozen=True)
class Selection:
    """What to run. An empty sequence leaves the choice to the suite."""

    # The grid's arrays have 2^size elements.
    size: int
    functions: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    shapes: Sequence[str] = ()

    def subjects(self, suite: str, *, scans_only: bool = True) -> Iterator[Case]:
        """A case without a shape for each chosen function and type."""
        for name, function in FUNCTIONS.items():
            is_usual = function.usual_suites is None or suite in function.usual_suites
            if not is_usual and name not in self.functions:
                continue
            usual = _USUAL_DTYPES.get(suite, ("float32",)) or function.usual_dtypes
            for dtype in function.dtypes:
                if dtype in (self.dtypes or usual) and (function.is_scan or not scans_only):
                    yield Case(suite, name, dtype, "", ())

    def on_grid(self, subject: Case, name: str) -> Case:
        shape, axis = (GRID | ODD_GRID)[name]
        return replace(subject, name=name, shape=shrunk(shape, 2**self.size), axis=axis)

    def includes(self, case: Case) -> bool:
        return (
            (not self.functions or case.function in self.functions)
            and (not self.dtypes or case.dtype in self.dtypes)
            and (not self.shapes or case.name in self.shapes or case.baseline in self.shapes)
        )


def _grid(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("grid", scans_only=False):
        function = FUNCTIONS[subject.function]
        if function.is_scan:
            yield from (selection.on_grid(subject, name) for name in GRID)
        else:  # to an elementwise function every dense array is flat
            yield replace(selection.on_grid(subject, "flat"), axis=None)
        if function.has_indices:
            indexed = replace(subject, options=(("return_indices", True),))
            yield from (selection.on_grid(indexed, name) for name in GRID)


def _odd(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("odd"):
        yield from (selection.on_grid(subject, name) for name in ODD_GRID)


def _filter(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("filter"):
        if subject.function == "linear_recurrence":
            for name in GRID:
                yield replace(selection.on_grid(subject, name), variant="constant gate")


def _masks(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("masks"):
        if subject.function in ("cumsum", "linear_recurrence"):
            yield from _with_variants(selection, subject, MARKS)


def _operator(selection: Selection) -> Iterator[Case]:
    subject = Case("operator", "cumsum", "float64", "", ())
    yield from _with_variants(selection, subject, ["user-written"])


def _with_variants(
    selection: Selection, subject: Case, variants: Sequence[Variant]
) -> Iterator[Case]:
    for name in GRID:
        plain = selection.on_grid(subject, name)
        yield plain
        for variant in variants:
            yield replace(plain, name=f"{name}, {variant}", variant=variant, baseline=name)


def _options(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("options"):
        for name in GRID:
            plain = selection.on_grid(subject, name)
            yield plain
            for option in ("reverse", "exclusive"):
                options = ((option, True),)
                yield replace(plain, name=f"{name}, {option}", options=options, baseline=name)


def _layouts(selection: Selection) -> Iterator[Case]:
    elements = 2**selection.size
    views: tuple[View, ...] = ("cropped", "stepped")
    for subject in selection.subjects("layouts"):
        for odd, even in ((4097, 4096), (50257, 49152), (1000003, 2**20)):
            rows = max(1, elements // even)
            tidy = replace(subject, name=f"length {even}", shape=(rows, even), axis=1)
            yield tidy
            yield replace(tidy, name=f"length {odd}", shape=(rows, odd), baseline=tidy.name)
        for axis, way in enumerate(("down", "across")):
            shape = shrunk((2**23, 4), 2 * elements)
            tidy = replace(subject, name=f"4 wide, {way}", shape=shape, axis=axis)
            yield tidy
            shape = shrunk((10**7, 3), 2 * elements)
            yield replace(tidy, name=f"3 wide, {way}", shape=shape, baseline=tidy.name)
        for name in ("rows", "middle"):
            tidy = selection.on_grid(subject, name)
            yield tidy
            varied = replace(tidy, baseline=name)
            yield replace(varied, name=f"{name}, odd", shape=tuple(n + 1 for n in tidy.shape))
            yield replace(
                varied,
                name=f"{name}, transposed",
                shape=tidy.shape[::-1],
                axis=len(tidy.shape) - 1 - GRID[name][1],
                view="transposed",
            )
            yield from (replace(varied, name=f"{name}, {view}", view=view) for view in views)


def _programs(selection: Selection) -> Iterator[Case]:
    # Each device's default size leaves these shapes as they are.
    for case in _PROGRAMS:
        yield replace(case, shape=shrunk(case.shape, 8 * 2**selection.size))


def _random(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("random"):
        generator = random.Random(0)
        for index in range(_RANDOM_SHAPES):
            shape = _random_shape(generator, selection.size)
            axis = generator.randrange(len(shape))
            yield replace(subject, name=f"random {index}", shape=shape, axis=axis)


def _random_shape(generator: random.Random, size: int) -> Shape:
    """One to four dimensions of any proportions, with 2^(size - 4) to 2^size elements."""
    while True:
        exponent = generator.uniform(size - 4, size)
        weights = [generator.expovariate(1) for _ in range(generator.choice((1, 2, 2, 3, 3, 4)))]
        shape = tuple(max(2, round(2 ** (exponent * weight / sum(weights)))) for weight in weights)
        if 2 ** (size - 4) <= math.prod(shape) <= 2**size:
            return shape


def _gradient(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("gradient"):
        # The gradient of a sum is a sum, which the grid has timed.
        if FUNCTIONS[subject.function].gradient_reference and subject.function != "cumsum":
            for name in GRID:
                yield replace(selection.on_grid(subject, name), method="gradient")


def _training(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("training"):
        if subject.function == "linear_recurrence":
            subject = replace(subject, method="gradient")
            layer = selection.on_grid(subject, "layer")
            yield layer
            yield replace(layer, name="layer, log_a", options=(("log_a", True),))
            yield from (
                replace(layer, name=f"layer, {gates}", variant=gates) for gates in HARD_GATES
            )
            yield from (selection.on_grid(subject, name) for name in ("vocabulary", "rows"))


def _libraries(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("libraries"):
        yield from (selection.on_grid(subject, name) for name in GRID)
        yield replace(subject, name=SMALL_CALL, shape=(100,), axis=0, method="latency")


def _latency(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("latency", scans_only=False):
        axis = 0 if FUNCTIONS[subject.function].is_scan else None
        for length in (100, 20_000, 10**6):
            name = f"line of {length}"
            yield replace(subject, name=name, shape=(length,), axis=axis, method="latency")


def _calls(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("calls"):
        if subject.dtype not in ("float32", "float64"):  # 24 sums would overflow float16
            continue
        plain = replace(subject, name="plain", shape=(8, 128), axis=1, method="latency")
        backward = replace(plain, name="with backward", method="gradient")
        if subject.function == "cumsum":
            yield plain
            yield replace(plain, name="where", variant="where")
            yield replace(plain, name="initial and final", variant="initial and final")
            yield backward
            yield replace(backward, name="stack of 24, with backward", variant="stack of 24")
        elif subject.function == "linear_recurrence":
            yield from (plain, backward)


def _lists(selection: Selection) -> Iterator[Case]:
    shape = shrunk((768, 768), 2**selection.size)
    for subject in selection.subjects("lists", scans_only=False):
        if subject.function == "all_finite":
            yield replace(
                subject, name="300 arrays", shape=shape, variant="300 arrays", method="latency"
            )


def _startup(selection: Selection) -> Iterator[Case]:
    for subject in selection.subjects("startup"):
        # A long line takes the kernel that is slowest to compile.
        long = replace(subject, name="long line", shape=(2**20,), axis=0, method="startup")
        if subject.function in ("cumsum", "logcumsumexp"):
            yield replace(long, name="new process", shape=(4096,))
        yield long
        if subject.function == "cumprod":
            yield replace(long, name="4x4 matrices", variant="4x4 matrices")


class Suite(NamedTuple):
    cases: Callable[[Selection], Iterator[Case]]
    summary: str
    # The peers that take part; None admits all.
    peers: tuple[str, ...] | None = ()
    # Whether scanforge also runs on those peers' own arrays.
    has_guests: bool = False


SUITES = {
    "grid": Suite(_grid, "Seven shapes that stand for the ways an axis can lie in memory", None),
    "odd": Suite(_odd, "The odd grid: nine shapes whose sizes are no power of two", None),
    "programs": Suite(_programs, "Shapes from real programs", None),
    "filter": Suite(_filter, "A first-order filter: a recurrence with one constant gate", None),
    "masks": Suite(_masks, "Masks, segment ids and offsets against the plain call"),
    "operator": Suite(_operator, "A user-written sum in associative_scan against cumsum"),
    "options": Suite(_options, "Reversed and exclusive scans against plain ones"),
    "layouts": Suite(_layouts, "Odd, narrow and strided arrays against their tidy neighbours"),
    "random": Suite(_random, f"{_RANDOM_SHAPES} seeded random shapes"),
    "gradient": Suite(_gradient, "Forward and backward together", ("torch", "accelerated-scan")),
    "training": Suite(_training, "A recurrence and its backward pass", ("accelerated-scan",)),
    "libraries": Suite(
        _libraries, "scanforge on each library's arrays, beside its own function", _HOSTS, True
    ),
    "latency": Suite(_latency, "Small calls, the host's time included", ("numpy", "torch"), True),
    "calls": Suite(_calls, "Calls on 8 x 128, with options and gradients", ("torch",), True),
    "lists": Suite(
        _lists, "A model's gradients in one call, the host's time included", ("torch",), True
    ),
    "steps": Suite(
        lambda selection: steps(selection.size),
        "The examples of sf.scan, forward and backward",
        ("jax.lax.scan", "linear_recurrence", "mamba-ssm", "fla"),
    ),
    filters.SUITE: Suite(
        lambda selection: filters.cases(selection.size), "Second-order sections", ("scipy",)
    ),
    "first-steps": Suite(
        lambda selection: first_steps(selection.size),
        "An example's first call, compiling both passes",
    ),
    "startup": Suite(_startup, "The import and the first call"),
}


def select(suites: Sequence[str], selection: Selection) -> list[Case]:
    cases = (case for suite in suites for case in SUITES[suite].cases(selection))
    return [case for case in cases if selection.includes(case)]
