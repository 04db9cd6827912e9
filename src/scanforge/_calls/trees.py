"""Nested tuples, lists, dicts and named tuples, and the nodes registered with JAX or PyTorch."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from scanforge._adapters import adapter_of
from scanforge._calls.arguments import PYTHON_NUMBERS, type_name

# None for a leaf. For a node: its kind, its keys or its library's description, and its children.
Tree = tuple[Any, Any, list[Any]] | None

_PYTREES = ("jax.tree_util", "torch.utils._pytree")
_NOTHING: Tree = (None, None, [])


def flatten(value: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None = None) -> Tree:
    """Appends the leaves. `is_leaf` is asked of tuples and lists."""
    kind = type(value)
    if value is None:
        return _NOTHING
    if isinstance(value, (tuple, list)):
        if not (is_leaf and is_leaf(value)):
            kind = kind if hasattr(kind, "_fields") else list if isinstance(value, list) else tuple
            return kind, None, [flatten(x, leaves, is_leaf) for x in value]
    elif kind is dict or kind is OrderedDict:
        return kind, list(value), [flatten(x, leaves, is_leaf) for x in value.values()]
    elif kind not in PYTHON_NUMBERS and not adapter_of(value):
        if registered := _registered(value):
            return "pytree", registered[1], [flatten(x, leaves, is_leaf) for x in registered[0]]
        if isinstance(value, dict):
            return flatten(dict(value), leaves, is_leaf)
    leaves.append(value)
    return None


def _registered(value: object) -> tuple[list[Any], Any] | None:
    """The children and the description of a node that a library knows."""
    if hasattr(type(value), "__array_ufunc__"):
        return None
    for module in filter(None, map(sys.modules.get, _PYTREES)):
        children, description = module.tree_flatten(value, is_leaf=lambda x: x is not value)
        if len(children) != 1 or children[0] is not value:
            return children, description
    return None


def build(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, keys, subtrees = tree
    children = [next(leaves) if x is None else build(x, leaves) for x in subtrees]
    if kind is tuple or kind is list:
        return kind(children)
    if keys is None:
        return kind and kind._make(children)
    return keys.unflatten(children) if kind == "pytree" else kind(zip(keys, children, strict=True))


def names(tree: Tree, name: str) -> list[str]:
    """Of the leaves, as the user would write them."""
    if tree is None:
        return [name]
    return [x for step, child in _steps(tree).items() for x in names(child, name + step)]


def _steps(tree: tuple[Any, Any, list[Any]]) -> dict[str, Tree]:
    kind, keys, children = tree
    if hasattr(kind, "_fields"):
        return {f".{field}": x for field, x in zip(kind._fields, children, strict=True)}
    keys = keys if isinstance(keys, list) else range(len(children))
    return {f"[{key!r}]": x for key, x in zip(keys, children, strict=True)}


def leaves_like(tree: Tree, value: Any, name: str) -> list[Any]:
    """The leaves of a state, in the order of `initial`'s, whose tree and name are given."""
    leaves: list[Any] = []
    own = flatten(value, leaves)
    if own == tree:
        return leaves
    if isinstance(value, (tuple, list)) and tree and tree[0] and tree[1] is None:
        children = list(value) if len(value) == len(tree[2]) else None
    elif isinstance(value, dict) and tree and isinstance(tree[1], list):
        children = [value[key] for key in tree[1]] if value.keys() == set(tree[1]) else None
    else:
        children = None
    if children is None or tree is None:
        raise TypeError(
            f"step must return a state like initial, but {name} is {_described(tree)} and step "
            f"returned {_described(own, value)} for it"
        )
    pairs = zip(_steps(tree).items(), children, strict=True)
    return [x for (step, part), child in pairs for x in leaves_like(part, child, name + step)]


def _described(tree: Tree, value: object = None) -> str:
    if tree is None:
        return "one value"
    kind, keys, children = tree
    if kind is None:
        return "None"
    if kind == "pytree":
        return str(keys) if value is None else f"a {type_name(value)} ({keys})"
    return f"a {kind.__name__} of {len(children)}" if keys is None else f"a dict with keys {keys}"
