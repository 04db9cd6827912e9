"""The scans over a sequence that is split across the ranks of `torch.distributed`.

Every rank of the group must make the same call, and take the same derivatives of it.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any
from typing import SupportsIndex as _SupportsIndex

__all__ = [
    "associative_scan",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "linear_recurrence",
    "logcumsumexp",
]


def _scan(name: str, given: dict[str, _Any]) -> _Any:
    from scanforge._libraries.ranks.call import scan  # only now, since it imports PyTorch

    return scan(name, given)


def cumsum(
    x: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """The running sum of a sequence that is split along `axis`, in the order of the ranks.

    Args:
        x: This rank's shard, a PyTorch tensor. Shards may differ in length, and may be empty.
        axis: The axis along which the sequence is split.
        group: A process group; by default, all ranks.
        include_initial: Grow the shard of the first rank in scan order by one.
        initial: The value before the first element of the whole sequence, or of each segment.
        return_final: Also return the value after its last element, the same on every rank.
        where: For this rank's shard.
        segments: For this rank's shard. A segment goes on in the next one while its id does.
        offsets: For the whole sequence, the same on every rank.

    The other arguments are those of `scanforge.cumsum`.

    Returns:
        This rank's shard of the result; with `return_final`, (values, final).
    """
    return _scan("cumsum", locals())


def logcumsumexp(
    x: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.logcumsumexp` across ranks, with the arguments of `cumsum` here."""
    return _scan("logcumsumexp", locals())


def cumprod(
    x: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.cumprod` across ranks, with the arguments of `cumsum` here."""
    return _scan("cumprod", locals())


def cummax(
    x: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    return_indices: bool = False,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.cummax` across ranks. Indices are positions in the whole sequence."""
    return _scan("cummax", locals())


def cummin(
    x: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    return_indices: bool = False,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.cummin` across ranks. Indices are positions in the whole sequence."""
    return _scan("cummin", locals())


def linear_recurrence(
    a: _Any,
    b: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    log_a: bool = False,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.linear_recurrence` across ranks, with the options of `cumsum` here."""
    return _scan("linear_recurrence", locals())


def associative_scan(
    combine: _Callable[[_Any, _Any], _Any],
    xs: _Any,
    /,
    axis: _SupportsIndex | None = None,
    *,
    group: _Any = None,
    identity: _Any,
    assume_associative: bool = False,
    dim: _SupportsIndex | None = None,
    dtype: _Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: _Any = None,
    return_final: bool = False,
    where: _Any = None,
    segments: _Any = None,
    offsets: _Any = None,
    out: _Any = None,
) -> _Any:
    """`scanforge.associative_scan` across ranks, with the options of `cumsum` here.

    A `combine` that is not associative is a ValueError.
    """
    return _scan("associative_scan", locals())
