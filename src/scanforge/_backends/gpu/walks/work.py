"""Chooses the team of threads that shares a lane."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from scanforge._backends.gpu import tuning
from scanforge._backends.gpu.tiling import WARP
from scanforge._backends.gpu.walks.dependence import Dependence
from scanforge._backends.gpu.walks.team import OWN_STEP, Steps, Team
from scanforge._expr.graph import Value, leaf
from scanforge._expr.numbers import Number
from scanforge._expr.walk import Walk

_OWN_STEPS = 4


class Work(NamedTuple):
    team: Team
    # For one member: the cost of a step, and the registers for the state that it redoes.
    cost: int
    saved: int


@functools.lru_cache(256)
def work_of(walk: Walk, has_few_lanes: bool) -> Work | None:
    """None if a lane is too large for registers.

    A team that splits a core dimension changes the order of its sums, so the lanes have no say in
    that. One that only splits the steps changes no result of the forward pass.
    """
    setting, dependence = tuning.WALK, Dependence(walk)
    alone = _work(walk, dependence, Team())
    team = _splitting_team(walk)
    split = team and _work(walk, dependence, team)
    if split and split.cost * _OWN_STEPS <= setting.group_cost:
        split = _work(walk, dependence, split.team._replace(steps=min(split.team.size, _OWN_STEPS)))
    if split and (not alone or split.cost * split.team.size <= setting.most_waste * alone.cost):
        return split
    if alone and has_few_lanes and alone.cost >= setting.least_shared_cost:
        shared = _work(walk, dependence, Team(_OWN_STEPS, steps=_OWN_STEPS))
        if shared and shared.cost <= setting.most_shared_part * alone.cost:
            return shared
    return alone


def _work(walk: Walk, dependence: Dependence, team: Team) -> Work | None:
    """A step without core dimensions always fits: loops would not make it shorter."""
    setting, nodes = tuning.WALK, dependence.nodes
    most = setting.most_operations + len(nodes)
    held = [len(team.indices(x.shape)) * -(-x.type.bits // 32) for x in walk.starts]
    inputs = sum(math.prod(x.shape) for x in nodes if x.op == "argument")
    is_large = max(dependence.operations, inputs) > most * team.size
    if is_large or sum(held) > setting.most_registers + 4 * len(held):
        return None
    steps = Steps(
        team, dependence, team.steps, _unknown, lambda n, *_: _unknown(walk.starts[n]), {}
    )
    own = {
        *(x for x in dependence.timed if not x.shape),
        *map(dependence.back.get, dependence.tallies),
    }
    for node in (*dependence.forward.values(), *dependence.back.values(), *dependence.timed):
        is_own = node in own and node not in dependence.chain and team.size > 1
        for step in [OWN_STEP] if is_own else range(team.steps):
            for index in team.indices(node.shape):
                steps.at(node, index, step)
    if team.size > 1 and steps.operations > most * team.steps:
        return None
    return Work(team, steps.cost // team.steps + len(held), sum(held[n] for n in walk.restored))


def _splitting_team(walk: Walk) -> Team | None:
    split = max((size for x in walk.forward.starts for size in x.shape), default=0)
    if split < tuning.WALK.least_split or split % 2:
        return None
    forward = Dependence(Walk(walk.lanes, walk.inputs, walk.forward._replace(outputs=())))
    largest = max((math.prod(x.shape) for x in forward.nodes if x in forward.varying), default=1)
    wanted = max(largest // tuning.WALK.share_of(split), 2)
    return Team(min(math.gcd(split, WARP), 1 << (wanted - 1).bit_length()), split)


def _unknown(node: Value, *_: object) -> Number:
    return (leaf("", node.type.part),) * (node.type.bits // node.type.part.bits)
