"""A scan's definition, the registry of all of them, and a checked call of one."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from scanforge._calls import restrictions, scan_options
from scanforge._calls.arguments import Placement, flag
from scanforge._calls.initial import checked_initial
from scanforge._calls.restrictions import Offsets
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import DType
from scanforge._engine.arrays import Array, Scalar, Spec
from scanforge._engine.overlap import share_elements
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest, result_shape
from scanforge._layout import Shape, padded, resized, with_item, without_item
from scanforge._operators.extremes import Extreme
from scanforge._operators.scan import ScanOperator

# A call's arguments, by the names of the public function's parameters. All are present.
Given = Mapping[str, Any]

FLAGS = ("reverse", "exclusive", "include_initial", "return_final")
_OPTIONS = ("axis", "dim", "dtype", "initial", "where", "segments", "offsets", "out")
_flags_of = itemgetter(*FLAGS)

DEFINITIONS: dict[str, Definition] = {}


class Definition(ABC):
    """What sets one scan apart from the others. Making one registers it."""

    rule: type[ScanRule]
    # The parameters that hold its inputs, and any that come before them.
    operands: tuple[str, ...]
    leading: tuple[str, ...] = ()
    # Its own options, which are bools.
    flags: tuple[str, ...] = ()
    # Whether the operator's own identity is -0, which must not show.
    hides_identity = False

    def __init__(self, name: str):
        self.name = name
        DEFINITIONS[name] = self

    @abstractmethod
    def read(self, placement: Placement, given: Given, axis: int | None) -> Call:
        """Checks the operands and chooses the types. `bind` then adds the common options."""

    def run(self, given: Given, runner: Callable[[Definition, Given], Any]) -> Any:
        """`runner` of this call, or of another one that it comes down to."""
        return runner(self, given)

    def members(self, given: Given, name: str) -> dict[str, Any]:
        """The arrays or numbers in an operand, in `initial` or in `out`, by their names."""
        return {name: given[name]}

    @property
    def positional(self) -> tuple[str, ...]:
        return (*self.leading, *self.operands, "axis")

    def named(self, *args: Any, **kwargs: Any) -> Given:
        """Stands for the public signature, for callers whose arguments are known to fit it."""
        defaults = dict.fromkeys(_OPTIONS) | dict.fromkeys(FLAGS + self.flags, False)
        return defaults | dict(zip(self.positional, args, strict=False)) | kwargs


def _lone_or_tuple(values: Arrays, finals: Arrays) -> Any:
    return (*values, *finals) if finals or len(values) > 1 else values[0]


@dataclass(slots=True)
class Call:
    definition: Definition
    placement: Placement
    request: ScanRequest
    # Arrays that broadcast to the request's shape, and Scalars.
    inputs: Arrays
    # The value of each result where no element has been seen.
    identities: Sequence[Array | Scalar]
    # The initial values, if the scan needs any.
    starts: Arrays = ()
    # `where` and `segments` in the shapes that they were given, or None.
    mask: Array = None
    ids: Array = None
    offsets: Offsets | None = None
    outs: Sequence[tuple[Array, Spec]] = ()
    # Of those inputs, initial values and identities that the caller gives. They come first.
    input_names: Collection[str] = ()
    start_names: Collection[str] = ()
    identity_names: Collection[str] = ()
    # What the function returns, from the outputs and the final values.
    result: Callable[[Arrays, Arrays], Any] = _lone_or_tuple
    # If it has a `combine`: traces another one in its place, for `bind` to take as "traced".
    trace: Callable[[Any], Any] | None = None

    @classmethod
    def of(
        cls,
        definition: Definition,
        placement: Placement,
        operator: ScanOperator,
        inputs: Arrays,
        shape: Shape,
        axis: int | None,
        outputs: tuple[DType, ...],
        identity: Sequence[complex],
    ) -> Call:
        """With no option set."""
        axis = scan_options.axis_within(definition.name, axis, shape)
        request = ScanRequest(operator, shape, axis, False, False, outputs)
        identities = list(map(to_scalar, identity, operator.initial_types))
        return cls(definition, placement, request, inputs, identities)

    @property
    def flattened(self) -> ScanRequest:
        """The request with an axis: where it has none, along its one line."""
        request = self.request
        if request.axis is not None:
            return request
        return request._replace(shape=(math.prod(request.shape),), axis=0)

    @property
    def records(self) -> bool:
        """Whether its derivatives may be asked for."""
        records = self.placement.adapter.ops.records(*self.inputs, *self.starts)
        return records and any(dtype.is_inexact for dtype in self.request.outputs)

    def starts_with_axis(self) -> Arrays:
        """With the scan's rank, as segments need them."""
        line, reshape = self.flattened, self.placement.adapter.ops.reshape
        rank, axis = len(line.shape) - 1, line.axis or 0
        return [
            x
            if isinstance(x, Scalar)
            else reshape(x, with_item(padded(tuple(x.shape), rank + len(core)), axis, 1))
            for x, core in zip(self.starts, line.operator.cores, strict=False)
        ]

    def checked_outs(self, given: Given, request: ScanRequest) -> list[tuple[Array, Spec]]:
        if given["out"] is None:
            return []
        placement, shape = self.placement, result_shape(request, self.placement.adapter)
        members = self.definition.members(given, "out")
        named = zip(members.items(), request.outputs, request.operator.cores, strict=False)
        outs = {name: placement.output(x, shape + core, t, name) for (name, x), t, core in named}
        for first, second in itertools.combinations(outs, 2):
            if share_elements(outs[first], outs[second]):
                raise ValueError(f"{first} and {second} overlap; pass separate arrays")
        if any(dtype.is_inexact for dtype in request.outputs):
            placement.refuse_gradient_into_out(*self.inputs, *self.starts, *members.values())
        return list(outs.values())


def bind(
    definition: Definition,
    given: Given,
    whole_length: Callable[[Placement, int], int] | None = None,
    stand_ins: Container[int] = (),
) -> Call:
    """Checks a call.

    If the lines are cut into blocks, `whole_length` finds the length that offsets cover. These then
    stay on the host, and `out`, whose shape depends on the block, is left to the caller.
    `stand_ins` are the ids of arrays whose values mean nothing.
    """
    axis = scan_options.given_axis(given["axis"], given["dim"])
    reverse, exclusive, include_initial, return_final = map(flag, _flags_of(given), FLAGS)
    for key in definition.flags:
        flag(given[key], key)
    where, segments, offsets = given["where"], given["segments"], given["offsets"]
    scan_options.check_combination(exclusive, include_initial, return_final, segments, offsets)

    operands = [x for key in definition.operands for x in definition.members(given, key).items()]
    initial, outs = (
        {} if given[key] is None else definition.members(given, key) for key in ("initial", "out")
    )
    limits = ("where", where), ("segments", segments)
    placement = Placement((*operands, *initial.items(), *outs.items(), *limits), stand_ins)
    call = definition.read(placement, given, axis)
    call.input_names = call.input_names or [name for name, _ in operands]
    call.start_names = list(initial)
    keeps_scalar = axis is not None and placement.adapter.axis_keeps_scalar
    operator, shape, axis, _, _, outputs, *_ = call.request
    finals = operator.initial_types if return_final else ()
    call.request = ScanRequest(
        operator, shape, axis, reverse, exclusive, outputs, finals, include_initial
    )

    if keeps_scalar and not shape:
        call.request = call.request._replace(keeps_scalar=True)

    call.mask = restrictions.checked_mask(placement, where, shape, axis)
    restrictions.check_missing(placement, call.mask, call.inputs, call.request)
    if segments is not None:
        call.ids = restrictions.checked_ids(placement, segments, shape, axis)
    line = call.flattened
    shape, axis = line.shape, line.axis or 0
    if offsets is not None and whole_length:
        whole = resized(shape, axis, whole_length(placement, shape[axis]))
        call.offsets = Offsets(Placement(()), restrictions.on_host(offsets), whole, axis)
    elif offsets is not None:
        call.offsets = Offsets(placement, offsets, shape, axis)

    shows_identity = call.mask is not None or exclusive or include_initial or 0 in shape
    if initial:
        call.starts = _checked_starts(call, initial, shape, axis)
    elif definition.hides_identity and shows_identity:
        call.starts = call.identities
    if not whole_length:
        call.outs = call.checked_outs(given, call.request)
    return call


def _checked_starts(call: Call, initial: Given, shape: Shape, axis: int) -> Arrays:
    operator = call.request.operator
    highest = operator.highest if isinstance(operator, Extreme) else None
    dims: list[int | None] = list(range(-len(shape), 0))
    dims[axis : axis + 1] = [None] if call.offsets else []
    shape, meaning = without_item(shape, axis), "the shape of the input without the axis"
    if call.offsets:
        shape, meaning = call.offsets.shape, "the input's shape with one entry for each segment"
    named = zip(initial.items(), operator.initial_types, operator.cores, strict=False)
    return [
        checked_initial(call.placement, x, name, dtype, highest, shape + core, meaning, dims)
        for (name, x), dtype, core in named
    ]
