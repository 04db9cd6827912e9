"""What a derivative rule is, and what it needs from an array library."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn

from scanforge._dtypes import DType
from scanforge._engine import elementwise
from scanforge._engine.arrays import CPU, Array, Library, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._layout import Shape, broadcast_shapes, padded
from scanforge._operators.elementwise import Function

# An entry is an array, or None for an absent operand or a zero derivative. Operands may be Scalars.
Arrays = Sequence[Array]
# Of a rule's inputs; None for those that are left out.
Shapes = Sequence[Shape | None]


class Frame(NamedTuple):
    """The shape that a rule's arrays broadcast to. It may be cut along all but `axis`."""

    shape: Shape
    axis: int | None = None
    # The inputs that broadcast to the shape without the axis, as results of a lower rank do.
    lines: Collection[int] = ()
    # Whether it may be cut along the axis too, if the parts' results are then added up.
    adds_up: bool = False
    # For arrays that do not broadcast: where each input, and then each result, has each of the
    # frame's dimensions. A result that lacks one is a sum over it.
    places: Sequence[Sequence[int | None]] = ()

    @classmethod
    def elementwise(cls, shapes: Shapes) -> Frame:
        return cls(broadcast_shapes(*(shape for shape in shapes if shape is not None)))


class Rule(ABC):
    """A function of arrays, and its derivatives. The library casts each to its proper type."""

    # With real coefficients. Then `vjp` multiplies by the plain transpose, and a library that wants
    # the conjugate one passes conjugated operands. Any other rule asks `ArrayOps.conjugates`.
    is_holomorphic: ClassVar[bool] = True
    # Which arrays the derivatives look at; the library keeps no others alive.
    needed_inputs: ClassVar[slice] = slice(0)
    needs_outputs: ClassVar[bool] = False

    @property
    def saves(self) -> int:
        """How many of the last results are only for `vjp` to read. They have no derivatives."""
        return 0

    @abstractmethod
    def run(self, library: Library, inputs: Arrays) -> Arrays: ...

    @abstractmethod
    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays: ...

    @abstractmethod
    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays: ...

    @abstractmethod
    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        """Many calls at once. Each array has a further, first dimension, of `size` or of 1."""

    def recorded(self, ops: ArrayOps, inputs: Arrays) -> Rule:
        """What autograd runs in its place on these inputs. It may have further `saves`."""
        return self

    # The rest is for libraries that transform a rule after it was applied.

    def for_gradients(self, shapes: Shapes) -> Rule:
        """Like `recorded`: its `vjp` is right for at least the inputs that have a shape here."""
        return self

    def takes_array(self, place: int) -> bool:
        """Whether a 0-d array may stand for a Scalar at this place among the inputs."""
        return False

    def is_linear(self, inputs: Collection[int]) -> bool:
        """Whether it is linear in the inputs at these places together."""
        return False

    def frame(self, shapes: Shapes) -> Frame | None:
        """How the work on arrays of these shapes may be shared out, if at all."""
        return None

    def within(self, shape: Shape) -> Rule:
        """The rule for a part of the frame."""
        return self


@dataclass(frozen=True)
class Map(Rule):
    """An elementwise function of arrays that broadcast."""

    function: Function
    result: DType

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (elementwise.apply(self.function, self.result, list(map(library.argument, inputs))),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(self, *ops.aligned(inputs))

    def frame(self, shapes: Shapes) -> Frame:
        return Frame.elementwise(shapes)


class Fused(Rule):
    """Does in fewer kernels what other rules can. It is differentiated through those."""

    @abstractmethod
    def spelled_out(self, ops: ArrayOps, inputs: Arrays) -> Arrays: ...

    def vjp(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("a fused rule is spelled out before it is differentiated")

    jvp = vjp


class Discrete(Rule):
    """A step with one result and no derivative."""

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        return (None,) * len(inputs)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return (None,)


@dataclass(frozen=True)
class Unbatched(Discrete):
    """Any Python code, on arrays that have values."""

    function: Callable[..., Array]
    # What to tell a user whose arrays differ across a batch.
    refusal: str = ""

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (self.function(*inputs),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        raise ValueError(self.refusal)


class ArrayOps(ABC):
    """Differentiable operations, beyond the arrays' own arithmetic and indexing."""

    # Whether kernels always run inside programs that the library compiles.
    compiles: ClassVar[bool] = False
    # Whether its reverse mode multiplies by the conjugate transpose.
    conjugates: ClassVar[bool] = True

    def __init__(self, library: Library):
        self.library = library

    @abstractmethod
    def records(self, *values: object) -> bool:
        """Whether derivatives of what is computed from these values may be asked for."""

    def pulls(self, value: object) -> bool:
        """Whether this value's gradient may be asked for."""
        return self.records(value)

    def traces(self, *values: object) -> bool:
        """Whether arrays may be stand-ins without memory, which only `apply` can run kernels on."""
        return False

    def is_on_cpu(self, array: Array) -> bool:
        return self.library.describe(array, "array").device == CPU

    def follows(self, *values: object) -> bool:
        """Whether kernels on these values must go through `apply`."""
        return self.records(*values) or self.traces(*values)

    @abstractmethod
    def apply(self, rule: Rule, *inputs: Array) -> Arrays: ...

    def apply_fused(self, rule: Fused, *inputs: Array) -> Arrays:
        if self.follows(*inputs):
            return rule.spelled_out(self, inputs)
        return rule.run(self.library, inputs)

    def prepared(self, rule: Rule, inputs: Arrays) -> Callable[..., Arrays]:
        """The quickest way to `apply` a rule again, to inputs that have the keys of these."""
        return functools.partial(self.apply, rule)

    def compiled(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """A function of arrays, in the form that is quickest to call again."""
        return function

    @abstractmethod
    def reshape(self, array: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def broadcast(self, array: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: DType) -> Array: ...

    @abstractmethod
    def concatenate(self, arrays: Arrays, axis: int) -> Array: ...

    @abstractmethod
    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array: ...

    @abstractmethod
    def take(self, array: Array, indices: Array, axis: int) -> Array: ...

    @abstractmethod
    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        """Zeros with `length` slices along the axis, but for those of `array` at `indices`."""

    def part(self, array: Array, axis: int, entries: slice) -> Array:
        return array[(slice(None),) * axis + (entries,)]

    def gathered(self, array: Array, axis: int) -> Array:
        """Not sharded along the axis, which may then be reshaped in any way."""
        return array

    def unstack(self, array: Array) -> Arrays:
        """A dense copy of each slice along the last dimension."""
        return [array[..., place].copy() for place in range(array.shape[-1])]

    def array(self, value: Array | Scalar, like: Array) -> Array:
        """`value`, which if it is a Scalar becomes a 0-d array on the device of `like`."""
        if not isinstance(value, Scalar):
            return value
        device = self.library.describe(like, "array").device
        fill = Unbatched(lambda: elementwise.full((), value, self.library, device)[0])
        return self.apply(fill)[0]

    def aligned(self, arrays: Arrays, rank: int | None = None) -> Arrays:
        """The operands of `Rule.batch`, with `rank` dimensions each after the first."""
        shapes = [None if x is None or isinstance(x, Scalar) else tuple(x.shape) for x in arrays]
        if rank is None:
            rank = max(len(shape) - 1 for shape in shapes if shape)
        return [
            self.reshape(x, (shape[0], *padded(shape[1:], rank))) if shape else x
            for x, shape in zip(arrays, shapes, strict=True)
        ]

    def type_of(self, array: Array) -> DType:
        return self.library.describe(array, "array").dtype

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        return self.broadcast(self.array(to_scalar(0, dtype), like), shape)
