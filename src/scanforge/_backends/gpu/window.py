"""Loads and stores the tile of each operand that a program works on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from scanforge._backends.gpu.geometry import Access
from scanforge._backends.gpu.source import Source, triton_type
from scanforge._dtypes import FLOAT32, UINT32, UINT64, DType
from scanforge._expr.graph import Value
from scanforge._expr.program import Element, Storage

# For each dimension of a tensor of pointers, the dimensions of the tile that it runs over.
Groups = list[list[str]]


def word_type(storage: Storage) -> DType:
    """What one load moves. A complex64 is one word, so that two of them make a vector."""
    return UINT64 if storage == Storage(FLOAT32, 2) else storage.type


def to_parts(words: Sequence[Value], storage: Storage) -> Element:
    if word_type(storage) is storage.type:
        return tuple(words)
    return tuple(half.cast(UINT32).bitcast(FLOAT32) for half in (words[0], words[0] >> 32))


def to_words(element: Element, storage: Storage) -> Sequence[Value]:
    if word_type(storage) is storage.type:
        return element
    low, high = (part.bitcast(UINT32).cast(UINT64) for part in element)
    return [low | high << 32]


class Window:
    """A tile of the given extents, whose first element has the index `origin` in each dimension."""

    def __init__(self, source: Source, extents: Mapping[str, int], origin: Mapping[str, str]):
        self.source, self.extents, self.origin = source, extents, origin
        self.shape = list(extents.values())
        # How much of the tile lies inside the array.
        self.inside = {
            dim: source.let(
                f"tl.minimum({source.size(dim)} - {origin[dim]}, {extent}).to(tl.int32)", "inside"
            )
            for dim, extent in extents.items()
            if extent > 1
        }

    def is_whole(self) -> str:
        return " & ".join(f"({name} == {self.extents[dim]})" for dim, name in self.inside.items())

    def address(self, operand: int, offsets: Mapping[str, str] | None = None) -> str:
        """Of the element at `offsets` from the origin."""
        terms = [f"array{operand}"]
        for dim, index in (*self.origin.items(), *(offsets or {}).items()):
            terms.append(f"{index}.to(tl.int64) * {self._stride(operand, dim, 1)}")
        return self.source.let(" + ".join(terms), "address")

    def mask(self) -> str:
        """Which elements lie inside the array."""
        inside = self._mask([list(self.inside)], Access())
        return self.source.let(f"tl.reshape({inside}, {self.shape})")

    def load(
        self, operand: int, storage: Storage, access: Access, *, masked: bool = True, hint: str = ""
    ) -> list[Value]:
        """One tensor for each word of an element. What lies outside the array is arbitrary."""
        source, type = self.source, word_type(storage)
        pointers, mask = self._reach(operand, storage, access, masked)
        names = [source.let(f"tl.load({pointers}, mask={mask}, eviction_policy={hint!r})")]
        if type.itemsize < storage.itemsize:
            pairs, names = names[0], [source.fresh("real"), source.fresh("imag")]
            source.line(f"{', '.join(names)} = tl.split({pairs})")
        return [source.value(f"tl.reshape({name}, {self.shape})", type) for name in names]

    def store(
        self,
        operand: int,
        storage: Storage,
        access: Access,
        words: Sequence[Value],
        *,
        masked: bool = True,
        hint: str = "",
    ) -> None:
        shape = [self._extent(group) for group in self._groups(storage, access)]
        names = [f"tl.reshape({self.source.spread(word, self.shape)}, {shape})" for word in words]
        value = names[0] if len(names) == 1 else f"tl.join({', '.join(names)})"
        pointers, mask = self._reach(operand, storage, access, masked)
        self.source.line(f"tl.store({pointers}, {value}, mask={mask}, eviction_policy={hint!r})")

    def _groups(self, storage: Storage, access: Access) -> Groups:
        """Triton puts threads along the contiguous dimension, but ranks the others arbitrarily.

        So those are joined into one, in which the later runs faster.
        """
        dims = list(self.inside)
        if access.contiguous is None or word_type(storage).itemsize < storage.itemsize:
            return [dims]
        if access.contiguous == dims[-1] and len(dims) > 1:
            return [dims[:-1], dims[-1:]]
        return [[dim] for dim in dims]

    def _reach(
        self, operand: int, storage: Storage, access: Access, masked: bool
    ) -> tuple[str, str]:
        type, groups = word_type(storage), self._groups(storage, access)
        words, alignment = storage.itemsize // type.itemsize, access.vector * storage.itemsize
        pointer = f"{self.address(operand)}.to(tl.pointer_type({triton_type(type)}))"
        terms = []
        for dim in self.inside:
            if dim == access.contiguous:
                terms.append(self._index(dim, groups))
            else:
                step = f"{self._stride(operand, dim, alignment)} * {access.vector}"
                terms.append(f"{self._index(dim, groups)}.to(tl.int64) * ({step})")
        offsets, mask = " + ".join(terms), self._mask(groups, access) if masked else "None"
        if words > 1:
            offsets = f"({offsets})[:, None] * {words} + tl.arange(0, {words})[None, :]"
            mask = f"{mask}[:, None]" if masked else mask
        return self.source.let(f"tl.multiple_of({pointer}, {alignment}) + ({offsets})"), mask

    def _mask(self, groups: Groups, access: Access) -> str:
        conditions = []
        for dim, inside in self.inside.items():
            # Rounding changes nothing, but shows the compiler that no vector is cut.
            grain = access.vector if dim == access.contiguous else 1
            conditions.append(f"({self._index(dim, groups)} < {inside} // {grain} * {grain})")
        return self.source.let(" & ".join(conditions), "mask")

    def _stride(self, operand: int, dim: str, unit: int) -> str:
        return self.source.parameter(
            f"array{operand}_{dim}_stride_in_{unit}s",
            lambda geometry: geometry.dims[dim].strides[operand] // unit,
        )

    def _extent(self, dims: Sequence[str]) -> int:
        return math.prod(self.extents[dim] for dim in dims)

    def _index(self, dim: str, groups: Groups) -> str:
        group = next(group for group in groups if dim in group)
        index = f"tl.arange(0, {self._extent(group)})"
        if len(group) > 1:
            faster = self._extent(group[group.index(dim) + 1 :])
            index = f"({index} // {faster} % {self.extents[dim]})"
        return f"{index}[{', '.join(':' if other is group else 'None' for other in groups)}]"
