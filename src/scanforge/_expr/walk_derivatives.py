"""The derivatives of a forward walk, as further walks.

The backward pass never sees the last state, so an output without a time must be linear in it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scanforge._dtypes import DType
from scanforge._expr import core
from scanforge._expr.derivatives import conjugate, converted, pulled, pushed, sources, total
from scanforge._expr.graph import Value, ordered, rewritten, where
from scanforge._expr.simplify import shared, simplified
from scanforge._expr.walk import Output, Pass, Port, Walk, argument, state


class Target(NamedTuple):
    """Where a gradient goes, and its type if not the one that the input is read in."""

    port: Port
    dtype: DType | None = None


class Derived(NamedTuple):
    walk: Walk
    # For each of its outputs, the number of what it is the derivative of. The others are zero.
    numbers: tuple[int, ...]
    # The numbers of the saves that it reads.
    saved: tuple[int, ...] = ()


def saving(walk: Walk) -> Walk:
    """The same forward walk, but it saves its whole state. Lanes lie side by side there."""
    if walk.saves:
        return walk
    ranks = (1 + len(start.shape) for start in walk.starts)
    ports = (
        Port(n + walk.lanes, 0, tuple(range(n, n + walk.lanes)), tuple(range(1, n))) for n in ranks
    )
    return replace(walk, saves=tuple(ports))


def jvp_walk(walk: Walk, tangents: Sequence[Port | None], outputs: Container[int]) -> Derived:
    """Its inputs are those of `walk`, and then a tangent at each of the ports that are given.

    Its outputs are a choice among those of `walk` and, numbered after them, their tangents.
    """
    one = _mapped(walk.forward, shared)
    given = {number: port for number, port in enumerate(tangents) if port}
    inputs = {number: place for place, number in enumerate(given, len(walk.inputs))}
    moving, count = _moving(one, given), len(one.starts)
    parts = [n for n in range(count) if one.starts[n] in moving or one.nexts[n] in moving]
    places = {"argument": inputs, "state": {n: place for place, n in enumerate(parts, count)}}
    seeds = {
        node: Value(node.op, node.type, (), places[node.op][node.attr], node.shape)
        for node in ordered(_values(one))
        if node in moving and not node.args
    }
    derived = dict(zip(_values(one), pushed(_values(one), seeds), strict=True))
    starts, nexts = (
        (*values, *(_or_zeros(derived[values[n]], values[n]) for n in parts))
        for values in (one.starts, one.nexts)
    )
    ends = dict(enumerate(one.outputs))
    for number, output in enumerate(one.outputs, len(ends)):
        if output.dtype.is_inexact and (tangent := derived[output.value]) is not None:
            ends[number] = output._replace(value=tangent)
    ends = {number: output for number, output in ends.items() if number in outputs}
    both = Pass(starts, nexts, tuple(ends.values()))
    both = _mapped(both, lambda values: simplified(values, _values(one)))
    both = _renumbered(both, _needed(both, [output.value for output in both.outputs]))
    ports = (*walk.inputs, *given.values())
    return Derived(replace(walk, inputs=ports, forward=both, saves=()), tuple(ends))


def vjp_walk(
    walk: Walk,
    cotangents: Sequence[bool],
    targets: Sequence[Target | None],
    *,
    conjugated: bool = False,
) -> Derived:
    """From the inputs, then the cotangents of the outputs that have one, to the inputs' gradients.

    It has a `back` if it needs the state, and then reads some of what `saving(walk)` saves.
    With `conjugated`, it multiplies by the conjugate transpose.
    """
    one, count = _mapped(walk.forward, shared), len(walk.starts)
    wanted = {number: target for number, target in enumerate(targets) if target}
    moving, turn = _moving(one, wanted), conjugate if conjugated else lambda x: x
    given = [output for output, has_one in zip(one.outputs, cotangents, strict=True) if has_one]
    each_step: list[tuple[Value, Value]] = []
    at_end: list[tuple[Value, Value]] = []
    for number, (port, value, dtype) in enumerate(given, len(walk.inputs)):
        if dtype.is_inexact:
            seed = value, turn(argument(number, value.type, value.shape))
            (at_end if port.time is None else each_step).append(seed)

    # Each part of the state that a cotangent reaches has one of its own.
    reached = _reached(one, [value for value, _ in (*each_step, *at_end)], sources)
    parts = [n for n in reached if one.starts[n] in moving or one.nexts[n] in moving]
    carried = {
        n: state(place, one.starts[n].type, one.starts[n].shape)
        for place, n in enumerate(parts, count)
    }
    seeds = [*((one.nexts[n], carried[n]) for n in parts), *each_step]
    in_step = pulled(seeds, moving, _invariants(walk, one))
    last = _by_leaf(pulled(at_end, moving))
    step = _by_leaf({node: term for node, term in in_step.items() if not node.args})
    starts = [_or_zeros(last.get(("state", n)), carried[n]) for n in parts]
    nexts = [_or_zeros(step.get(("state", n)), carried[n]) for n in parts]

    def accumulated(term: Value) -> Value:
        accumulator = state(count + len(starts), term.type, term.shape)
        starts.append(_or_zeros(None, term))
        nexts.append(accumulator + term)
        return accumulator

    # What time does not change is differentiated once, at the end, and only where it was used.
    sums = [(node, accumulated(term)) for node, term in in_step.items() if node.args]
    used = {where(own.differs(0), node, 0): own for node, own in sums}
    seeds = [*((one.starts[n], carried[n]) for n in parts), *used.items()]
    first = _by_leaf(pulled(seeds, moving.union(used)))

    gradients: dict[int, Output] = {}
    for number, (port, stored) in wanted.items():
        terms = [pulls[leaf] for pulls in (last, first) if (leaf := ("argument", number)) in pulls]
        term = step.get(("argument", number))
        if term is not None and port.time is None:
            term = accumulated(term)
        if terms := terms if term is None else [term, *terms]:
            value = turn(_widest_total(terms))
            dtype = stored or value.type
            if (value.type.kind == "complex") != (dtype.kind == "complex"):
                value = converted(value, dtype if dtype.kind == "complex" else value.type.part)
            gradients[number] = Output(port, value, dtype)

    back = Pass(tuple(starts), tuple(nexts), tuple(gradients.values()))
    back = _mapped(back, lambda values: simplified(values, _values(one)))
    walk = replace(saving(walk), inputs=(*walk.inputs, *(output.port for output in given)))
    return _round_trip(walk, one, back, tuple(gradients))


def _round_trip(walk: Walk, forward: Pass, back: Pass, numbers: tuple[int, ...]) -> Derived:
    """With only the parts of each state that the outputs of `back` depend on."""
    count = len(forward.starts)
    both = Pass(forward.starts + back.starts, forward.nexts + back.nexts, back.outputs)
    kept = _needed(both, [output.value for output in back.outputs])
    saved = tuple(n for n in kept if n < count)
    (starts, nexts, outputs), count = _renumbered(both, kept), len(saved)
    forward = Pass(starts[:count], nexts[:count], ())
    back = Pass(starts[count:], nexts[count:], outputs)
    if not saved:
        return Derived(replace(walk, forward=back, reverse=not walk.reverse, saves=()), numbers)
    saves = tuple(walk.saves[n] for n in saved)
    return Derived(replace(walk, forward=forward, back=back, saves=saves), numbers, saved)


def is_linear(walk: Walk, inputs: Container[int]) -> bool:
    """Whether its derivatives by these inputs are the same for all their values."""
    ports = [port if number in inputs else None for number, port in enumerate(walk.inputs)]
    count = len(walk.outputs)
    nodes = ordered(jvp_walk(walk, ports, range(count, 2 * count)).walk.values())
    return not any(node.op == "argument" and node.attr in inputs for node in nodes)


def _values(one: Pass) -> list[Value]:
    return [*one.starts, *one.nexts, *(output.value for output in one.outputs)]


def _mapped(one: Pass, change: Callable[[Sequence[Value]], Sequence[Value]]) -> Pass:
    values, count = tuple(change(_values(one))), len(one.starts)
    outputs = zip(one.outputs, values[2 * count :], strict=True)
    return Pass(
        values[:count], values[count : 2 * count], tuple(x._replace(value=v) for x, v in outputs)
    )


def _renumbered(one: Pass, kept: Sequence[int]) -> Pass:
    """With only these parts of its state."""
    places = {number: place for place, number in enumerate(kept)}

    def moved(node: Value) -> Value | None:
        return state(places[node.attr], node.type, node.shape) if node.op == "state" else None

    starts, nexts = (tuple(values[n] for n in kept) for values in (one.starts, one.nexts))
    return _mapped(Pass(starts, nexts, one.outputs), lambda values: rewritten(values, moved))


def _closure(nodes: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found = set(pending := list(nodes))
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def _reached(
    one: Pass, results: Iterable[Value], args: Callable[[Value], Iterable[Value]]
) -> list[int]:
    """The parts of the state that `results` come from, in any number of steps."""
    found = _closure(results, lambda x: [one.nexts[x.attr]] if x.op == "state" else args(x))
    return sorted({node.attr for node in found if node.op == "state"})


def _needed(one: Pass, results: Iterable[Value]) -> list[int]:
    return _reached(one, results, lambda node: node.args)


def _moving(one: Pass, inputs: Container[int]) -> set[Value]:
    """The nodes that have a tangent if these inputs do."""
    nodes = [node for node in ordered(_values(one)) if node.type.is_inexact]
    users: dict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        is_state = node.op == "state"
        for arg in (one.starts[node.attr], one.nexts[node.attr]) if is_state else sources(node):
            users[arg].append(node)
    return _closure(
        (x for x in nodes if x.op == "argument" and x.attr in inputs), users.__getitem__
    )


def _invariants(walk: Walk, one: Pass) -> set[Value]:
    """The nodes that compute the same at every step."""
    found: set[Value] = set()
    for node in ordered(_values(one)):
        has_time = node.op == "argument" and walk.inputs[node.attr].time is not None
        if node.op != "state" and not has_time and found.issuperset(node.args):
            found.add(node)
    return {node for node in found if node.op not in core.MOVES}


def _by_leaf(cotangents: Mapping[Value, Value]) -> dict[tuple[str, int], Value]:
    """An input may be read in several types."""
    terms = defaultdict(list)
    for leaf, cotangent in cotangents.items():
        terms[leaf.op, leaf.attr].append(cotangent)
    return {leaf: _widest_total(own) for leaf, own in terms.items()}


def _widest_total(terms: Sequence[Value]) -> Value:
    widest = max((x.type for x in terms), key=lambda type: (type.kind == "complex", type.bits))
    return total(term.cast(widest) for term in terms)


def _or_zeros(value: Value | None, like: Value) -> Value:
    return core.full(0, like.type, like.shape) if value is None else value
