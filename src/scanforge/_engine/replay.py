"""Notes the allocations and launches of one call, so that like calls need only repeat them.

That is sound for code whose launches follow from its arrays' specs, as in all that JAX can trace.
An array is known by its address, so a view costs nothing. Any other work shows as an address or a
result of unknown origin, and then there is no replay.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from scanforge._engine.arrays import Array, Library
from scanforge._engine.devices import Runner, plan_cache

Allocator = Callable[[], Array]
# From a call's arrays to its result.
Replay = Callable[[Sequence[Array]], Any]


class Entry:
    """What is known of the calls that have one key. `replay` stays None if they have none."""

    is_seen = is_tried = False
    replay: Replay | None = None


@plan_cache
def entry(*key: object) -> Entry:
    return Entry()


def first_run(entry: Entry, library: Library, arrays: Sequence[Array], work: Allocator) -> Any:
    """The result of `work`, which takes only `arrays`: an array, or a tuple of arrays and None."""
    if entry.is_tried:
        return work()
    tape = _Tape(library, arrays)
    if not tape.is_whole:  # these arrays cannot be told apart, but the next ones may be
        return work()
    outer, _current.tape = _current.tape, tape
    try:
        result = work()
    finally:
        _current.tape = outer
    entry.replay, entry.is_tried = tape.replay(result), True
    return result


def note(
    run: Runner,
    addresses: Sequence[int],
    scalars: Sequence[int],
    allocators: Sequence[Allocator],
    made: Sequence[Array],
) -> None:
    """Tells of a launch on these words, before which `allocators` made new arrays."""
    if (tape := _current.tape) and tape.is_whole:
        tape.add(run, addresses, scalars, allocators, made)


class _Step(NamedTuple):
    allocators: Sequence[Allocator]
    run: Runner
    # Among the tape's arrays.
    places: Sequence[int]
    scalars: Sequence[int]


class _Tape:
    def __init__(self, library: Library, arrays: Sequence[Array]):
        self._address = library.address
        self._steps: list[_Step] = []
        # Kept alive, so that no other array gets the address of one.
        self._arrays: list[Array] = []
        self._places: dict[int, int] = {}
        self.is_whole = self._track(arrays)

    def add(
        self,
        run: Runner,
        addresses: Sequence[int],
        scalars: Sequence[int],
        allocators: Sequence[Allocator],
        made: Sequence[Array],
    ) -> None:
        self.is_whole = self._track(made) and all(a in self._places for a in addresses)
        if self.is_whole:
            self._steps.append(
                _Step(allocators, run, [self._places[a] for a in addresses], scalars)
            )
        else:
            self._arrays.clear()

    def _track(self, arrays: Sequence[Array]) -> bool:
        for array in arrays:
            self._places[self._address(array)] = len(self._arrays)
            self._arrays.append(array)
        return len(self._places) == len(self._arrays) and 0 not in self._places

    def replay(self, result: Any) -> Replay | None:
        places = {id(array): place for place, array in enumerate([None, *self._arrays])}
        results = result if isinstance(result, tuple) else (result,)
        if not (self.is_whole and all(id(array) in places for array in results)):
            return None
        pick_result = itemgetter(*(places[id(array)] for array in results))
        wraps = results is result and len(results) == 1
        address, steps = self._address, []
        # A replay's words are all scalars, and then the address of each array.
        scalars = [word for step in self._steps for word in step.scalars]
        own = iter(range(len(scalars)))
        for step in self._steps:
            indices = [len(scalars) + place for place in step.places]
            indices += [next(own) for _ in step.scalars]
            steps.append((step.allocators, step.run, itemgetter(*indices)))

        def replay(arrays: Sequence[Array]) -> Any:
            known, words = [None, *arrays], [*scalars, *map(address, arrays)]
            for allocators, run, pick_words in steps:
                for allocate in allocators:
                    known.append(array := allocate())
                    words.append(address(array))
                run(pick_words(words))
            return (pick_result(known),) if wraps else pick_result(known)

        return replay


class _Current(threading.local):
    tape: _Tape | None = None


_current = _Current()
