"""The operator for `scan` and `associative_scan`, which holds the user's function as text.

The text is JSON: the function's name, its program (`_tracing/text.py`), its other arguments as
words, and its results' types and shapes. "t2" is one of the operator's tensors, and "n2" one of its
sizes, which may be symbolic.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.library import custom_op

from scanforge._calls.cache import function_of
from scanforge._calls.call import DEFINITIONS, FLAGS
from scanforge._calls.loop import call as loop
from scanforge._calls.loop.arguments import Given
from scanforge._dtypes import BY_NAME
from scanforge._engine.arrays import CACHE_SIZE
from scanforge._libraries.torch.autograd import is_inexact, running, skipping_scans
from scanforge._libraries.torch.inside import (
    arranged,
    empty,
    leaves_of,
    limits,
    pulled,
    refuse_transforms,
    same_shape,
    scan_shapes,
    with_autograd,
    without_gradients,
)
from scanforge._libraries.torch.saves import Slots
from scanforge._tracing import text
from scanforge._tracing.text import Program

_FORMAT = 2
_LIMITS = ("where", "segments", "offsets")
_CUSTOM_OPTIONS = (
    *FLAGS,
    "axis",
    "identity",
    "initial",
    "dtype",
    "assume_associative",
    "core_ndim",
)


class Result(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    # The input whose memory order it has, if not C's.
    like: Tensor | None = None


class Writer:
    """Makes words of values, and gathers the operator's arguments for them."""

    def __init__(self, device: torch.device):
        self._device = device
        self._tensors: list[Tensor] = []
        self._sizes: list[torch.SymInt] = []

    def word(self, value: Any) -> Any:
        """Also of a list of values."""
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, tuple | list):
            return list(map(self.word, value))
        if isinstance(value, torch.dtype):
            return str(value).removeprefix("torch.")
        if isinstance(value, np.ndarray):
            value = torch.tensor(value, device=self._device) if value.ndim else value[()]
        if isinstance(value, Tensor):
            places = (place for place, known in enumerate(self._tensors) if known is value)
            place = next(places, len(self._tensors))
            self._tensors[place : place + 1] = [value]
            return f"t{place}"
        if isinstance(value, torch.SymInt):
            self._sizes.append(value)
            return f"n{len(self._sizes) - 1}"
        # A symbolic float is fixed here, so another value makes `torch.compile` trace again.
        is_symbolic = isinstance(value, torch.SymFloat | torch.SymBool)
        return text.word_of(guard_scalar(value) if is_symbolic else value)

    def call(
        self, function: str, program: Program, arguments: dict[str, Any], results: Sequence[Any]
    ) -> list[Tensor]:
        stored = {
            "format": _FORMAT,
            "function": function,
            "arguments": {name: self.word(value) for name, value in arguments.items()},
            "results": self.word(results),
            "program": program,
        }
        operator = torch.ops.scanforge.traced_scan.default
        outputs: list[Tensor] = operator(json.dumps(stored), self._tensors, self._sizes)
        return outputs


@functools.lru_cache(CACHE_SIZE)
def _parsed(stored: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(stored)
    if fields["format"] != _FORMAT:
        raise ValueError(f"it has format {fields['format']!r}, which needs a newer scanforge")
    return fields


class _StoredCall:
    def __init__(
        self,
        stored: str,
        tensors: Sequence[Tensor],
        sizes: Sequence[int],
        wanted: Sequence[bool] = (),
    ):
        self._given = {f"t{place}": x for place, x in enumerate(tensors)}
        self._given |= {f"n{place}": size for place, size in enumerate(sizes)}  # type: ignore[misc]
        try:
            fields = _parsed(stored)
            self.function = fields["function"]
            self._run = {"scan": self._scan, "associative_scan": self._custom}[self.function]
            self.device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
            self._program = Program(*fields["program"])
            self._arguments = {name: self._read(x) for name, x in fields["arguments"].items()}
            self.results = [Result(*self._read(result)) for result in fields["results"]]
            if not all(isinstance(result.dtype, torch.dtype) for result in self.results):
                raise TypeError("a result has no type")
            # The bytes of each leaf of the state, at all the steps before which it is saved.
            self.slots = self._arguments.get("slots", ()) if any(wanted) else ()
        except text.DAMAGE as error:
            raise text.damaged(error) from error

    def _read(self, word: Any) -> Any:
        if word is None or isinstance(word, list):
            return None if word is None else tuple(map(self._read, word))
        if word in self._given:
            return self._given[word]
        return getattr(torch, word) if word in BY_NAME else text.number_of(word)

    def slot(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def run(self) -> list[Tensor]:
        outputs = self._run(limits(*map(self._arguments.get, _LIMITS)))
        got, stored = ([tuple(x.shape) for x in xs] for xs in (outputs, self.results))
        if got != stored:
            raise ValueError(
                f"a recorded scan gives the shapes {got}, but its graph expects {stored}; give "
                "initial and y the dimensions that where and segments have before the axis"
            )
        # A graph cannot follow every way in which a Python number takes its type.
        return [x.to(result.dtype) for x, result in zip(outputs, self.results, strict=True)]

    def _scan(self, options: dict[str, Any]) -> list[Tensor]:
        def step(state: Sequence[Any], x: Sequence[Any]) -> tuple[list[Any], list[Any]]:
            results = self._program.run([*state, *x], self._read)
            return results[: len(state)], results[len(state) :]

        initial, xs, axis, length, reverse = map(
            self._arguments.get, ("initial", "xs", "axis", "length", "reverse")
        )
        final, ys = loop.scan(Given(step, initial, xs, axis, None, length, reverse, **options))
        return [*final, *ys]

    def _custom(self, options: dict[str, Any]) -> list[Tensor]:
        def combine(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
            return self._program.run([*earlier, *later], self._read)

        options |= {name: x for name, x in self._arguments.items() if name in _CUSTOM_OPTIONS}
        function = function_of(DEFINITIONS["associative_scan"])
        results = function(combine, self._arguments.get("xs"), options.pop("axis", None), **options)
        return [*results[0], *results[1]] if options.get("return_final") else list(results)


def carried(dtype: torch.dtype) -> torch.dtype:
    """The type of a state, and so of a final value."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def custom_results(arguments: dict[str, Any]) -> list[Result]:
    """Of `associative_scan`: the values, then any final values."""
    xs, axis, offsets = arguments["xs"], arguments["axis"], arguments["offsets"]
    ranks = arguments.get("core_ndim", [0] * len(xs))
    fronts = [x.shape[: x.ndim - rank] for x, rank in zip(xs, ranks, strict=True)]
    given = list(torch.broadcast_shapes(*fronts))  # type: ignore[no-untyped-call]
    shapes = scan_shapes(given, axis, arguments["include_initial"], offsets)
    results = []
    for place in range(1 + arguments["return_final"]):
        for x, front, dtype in zip(xs, fronts, arguments["dtype"], strict=True):
            shape = [*shapes[place], *x.shape[len(front) :]]
            keeps_order = not place and not arguments["include_initial"]
            alike = [other for other in xs if keeps_order and same_shape(shape, other.shape)]
            dtype = carried(dtype or x.dtype) if place else dtype or x.dtype
            results.append(Result(dtype, shape, alike[0] if alike else None))
    return results


def _traced_scan(call: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    """An exported program holds this, so each of its runs saves states only if it needs them."""
    wanted = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
    outputs: list[Tensor] = _forward(call, tensors, sizes, wanted)
    return outputs[: len(_parsed(call)["results"])]


@custom_op("scanforge::traced_scan_forward", mutates_args=())
def _forward(
    call: str, tensors: list[Tensor], sizes: list[int], wanted: list[bool]
) -> list[Tensor]:
    """The results, then the slots."""
    bound = _StoredCall(call, tensors, sizes, wanted)
    slots = Slots(bound.slots)
    if bound.slots:
        with with_autograd(), running(slots.fill):
            outputs = [
                x.detach() for x in _StoredCall(call, leaves_of(tensors, wanted), sizes).run()
            ]
    else:
        with without_gradients():
            outputs = bound.run()
    outputs = [arranged(x, result.like) for x, result in zip(outputs, bound.results, strict=True)]
    return outputs + [
        slots.tensors[place] if place in slots.tensors else bound.slot(size)
        for place, size in enumerate(bound.slots)
    ]


@_forward.register_fake
def _results(
    call: str, tensors: list[Tensor], sizes: list[int], wanted: list[bool]
) -> list[Tensor]:
    bound = _StoredCall(call, tensors, sizes, wanted)
    outputs = [empty(bound.device, shape, dtype, like) for dtype, shape, like in bound.results]
    return [*outputs, *map(bound.slot, bound.slots)]


@custom_op("scanforge::traced_scan_backward", mutates_args=())
def _backward(
    call: str,
    tensors: list[Tensor],
    sizes: list[int],
    wanted: list[bool],
    cotangents: list[Tensor],
    slots: list[Tensor],
) -> list[Tensor]:
    def run(inputs: list[Tensor]) -> list[Tensor]:
        bound, given = _StoredCall(call, inputs, sizes), Slots([len(x) for x in slots], slots)
        with running(given.use) if bound.function == "scan" else skipping_scans():
            return bound.run()

    return pulled(run, tensors, wanted, cotangents)


@_backward.register_fake
def _gradients(
    call: str, tensors: list[Tensor], sizes: Any, wanted: Any, *rest: Any
) -> list[Tensor]:
    return [torch.empty_like(x) for x, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.call, tensors, ctx.sizes, foreseen = inputs
    ctx.wanted = [x.requires_grad for x in tensors]
    slots = output[len(_parsed(ctx.call)["results"]) :] if ctx.wanted == foreseen else []
    ctx.save_for_backward(*tensors, *slots)
    ctx.inexact = [is_inexact(result.dtype) for result in output]


def _pull(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    floating = [g for g, inexact in zip(cotangents, ctx.inexact, strict=True) if inexact]
    saved, count = list(ctx.saved_tensors), len(ctx.wanted)
    given = iter(_backward(ctx.call, saved[:count], ctx.sizes, ctx.wanted, floating, saved[count:]))
    gradients = [next(given) if is_wanted else None for is_wanted in ctx.wanted]
    return None, gradients, None if ctx.sizes else [], None  # an empty list counts as of tensors


_forward.register_autograd(_pull, setup_context=_remember)


def _first_format(
    combine: str,
    xs: list[Tensor],
    identity: str,
    initial: list[Tensor],
    initial_numbers: str,
    dtypes: str,
    *options: Any,
) -> list[Tensor]:
    """The strings have a word for each of `xs`. "_" is the next of `initial`, or the own type."""
    tensors, program = iter(initial), combine.removeprefix("assume_associative;")
    try:
        starts = [
            next(tensors, None) if x == "_" else text.number_of(x) for x in initial_numbers.split()
        ]
        arguments = {
            "xs": xs,
            "identity": list(map(text.number_of, identity.split())),
            "initial": starts or None,
            "dtype": [
                None if x == "_" else getattr(torch, BY_NAME[x].name) for x in dtypes.split()
            ],
            "assume_associative": program != combine,
            **dict(zip((*_LIMITS, "axis", *FLAGS), options, strict=True)),
        }
        results = custom_results(arguments)
    except text.DAMAGE as error:
        raise text.damaged(error) from error
    return Writer(xs[0].device).call(
        "associative_scan", text.first_format(program), arguments, results
    )


_LIBRARY: Any = torch.library.Library("scanforge", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define("traced_scan(str call, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")
_LIBRARY.impl("traced_scan", _traced_scan, "CompositeImplicitAutograd")
_LIBRARY.define(
    "associative_scan(str combine, Tensor[] xs, str identity, Tensor[] initial, "
    "str initial_numbers, str dtypes, Tensor? where, Tensor? segments, Tensor? offsets, int? axis, "
    f"{', '.join(f'bool {flag}' for flag in FLAGS)}) -> Tensor[]"
)
_LIBRARY.impl("associative_scan", _first_format, "CompositeImplicitAutograd")
refuse_transforms("traced_scan", "associative_scan", "traced_scan_forward", "traced_scan_backward")
