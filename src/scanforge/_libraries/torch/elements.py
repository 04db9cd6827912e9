"""A tensor with what only numbers have, such as `divmod`. `torch.compile` traces this."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from scanforge._tracing.stand_in import OPERATORS


def wrapped(x: Any) -> Any:
    """Bools stay tensors, since `~` can be traced on nothing else."""
    return Element(x) if isinstance(x, torch.Tensor) and x.dtype != torch.bool else x


def unwrapped(x: Any) -> Any:
    if isinstance(x, tuple | list):
        return [unwrapped(part) for part in x]
    return x.tensor if isinstance(x, Element) else x


def _method(function: Callable[..., Any]) -> Any:
    return lambda *operands: wrapped(function(*unwrapped(operands)))


def _reflected(function: Callable[..., Any]) -> Any:
    return lambda self, other: wrapped(function(other, self.tensor))


class Element:
    def __init__(self, tensor: torch.Tensor):
        self.tensor = tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return wrapped(function(*unwrapped(args), **(kwargs or {})))

    real = property(_method(torch.real))
    imag = property(_method(lambda x: x.imag if x.is_complex() else torch.zeros_like(x)))
    conj = conjugate = _method(torch.conj)

    def __divmod__(self, other: Any) -> Any:
        return _divmod(self.tensor, unwrapped(other))

    def __rdivmod__(self, other: Any) -> Any:
        return _divmod(other, self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)


def _divmod(a: Any, b: Any) -> tuple[Element, Element]:
    return Element(a // b), Element(a % b)


for _name in (*OPERATORS, "pow", "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs"):
    setattr(Element, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in (*OPERATORS, "pow"):
    setattr(Element, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__")))
