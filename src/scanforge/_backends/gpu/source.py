"""Puts a kernel's text together: the templates in `kernels/`, and what is rendered for them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

from scanforge._backends.gpu.render import literal
from scanforge._backends.gpu.runtime import Kernel
from scanforge._expr.graph import leaf
from scanforge._expr.program import Element, Storage


def assemble(
    templates: Sequence[str],
    constants: Mapping[str, int],
    rendered: Iterable[str],
    call: str,
    most_threads: int,
    blocks: int = 1,
) -> Kernel:
    """`constants` are for the templates, and `call` is the kernel's body."""
    parts = [
        *(f"constexpr int {name} = {value:d};" for name, value in constants.items()),
        *map(_template, ("platform", "basics", *templates)),
        *rendered,
        f"KERNEL({most_threads}, {blocks}) {{ {call}(args); }}\n",
    ]
    return Kernel("\n".join(parts))


@functools.cache
def _template(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), "kernels", f"{name}.cuh")
    with open(path, encoding="utf-8") as file:
        return f'#line 1 "{name}.cuh"\n{file.read()}#line 1 "rendered"'


def traits(**values: int | str) -> list[str]:
    """A struct's constants and, for strings, its types."""
    return [
        f"typedef {value} {name};"
        if isinstance(value, str)
        else f"static constexpr bool {name} = {literal(value)};"
        if isinstance(value, bool)
        else f"static constexpr int {name} = {value:d};"
        for name, value in values.items()
    ]


def arrays(operands: Iterable[int]) -> str:
    return f"Arrays<{', '.join(f'A{operand}' for operand in operands)}>"


def elements(variable: str, storages: Sequence[Storage], first: int = 0) -> list[Element]:
    """The parts of an `Elements` that holds the operands from number `first` on."""
    return [
        tuple(leaf(f"element<A{operand}>({variable}).part[{k}]", type) for k in range(parts))
        for operand, (type, parts) in enumerate(storages, first)
    ]
