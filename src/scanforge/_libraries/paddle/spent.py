"""Turns a second pass through a spent PyLayer into a Python error.

`backward()` frees a PyLayer's context whatever `retain_graph` says, and Paddle crashes on its next
visit to that node. A hook stops `backward()` in time. `paddle.grad` copies the nodes before any
hook runs, so it can be stopped only at its entry.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import paddle

from scanforge._engine.arrays import Array
from scanforge._first_use import once

_ADVICE = (
    "backward() has already run through this call of scanforge, and Paddle can do that with a "
    "PyLayer only once, even with retain_graph; add the losses first, or call paddle.grad before"
)
# By the node's address. The node's hooks keep an entry alive, so a reused address has none.
_guards: weakref.WeakValueDictionary[int, _Guard] = weakref.WeakValueDictionary()
_partial_grad = paddle.base.core.eager.run_partial_grad


class _Guard:
    def __init__(self, held: object):
        self._held = weakref.ref(held)

    @property
    def is_spent(self) -> bool:
        return self._held() is None

    def __call__(self, cotangent: Array) -> Array:
        if self.is_spent:
            raise RuntimeError(_ADVICE)
        return cotangent


@once
def _leaked_references() -> int:
    """How many references to its node each reading of `grad_fn` leaks: one, in Paddle 3.3."""
    leaf = paddle.to_tensor(0.0, place=paddle.CPUPlace(), stop_gradient=False)
    node = leaf.grad_fn
    before = sys.getrefcount(node)
    return sys.getrefcount(node) - before if leaf.grad_fn is node else 0


def _node_of(tensor: Array) -> Any:
    """`tensor.grad_fn`, without the leak that would keep its whole graph alive for good."""
    node = tensor.grad_fn
    for _ in range(0 if node is None else _leaked_references()):
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def guard(outputs: Sequence[Array], held: object) -> None:
    """`outputs` come from one PyLayer, whose context alone keeps `held` alive."""
    hook = _Guard(held)
    for output in outputs:
        output._register_grad_hook(hook)
        _guards[_node_of(output).node_ptr()] = hook


def _guarded_partial_grad(outputs: Sequence[Array], *rest: Any, **options: Any) -> Any:
    spent = {address for address, hook in _guards.items() if hook.is_spent}
    nodes, seen = list(map(_node_of, outputs)) if spent else [], set()
    while nodes:
        node = nodes.pop()
        if node is None or (address := node.node_ptr()) in seen:
            continue
        if address in spent:
            raise RuntimeError(_ADVICE)
        seen.add(address)
        nodes += node.next_functions
    return _partial_grad(outputs, *rest, **options)


paddle.base.core.eager.run_partial_grad = _guarded_partial_grad
