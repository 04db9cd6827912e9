"""A process group, and the collectives that the scans use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from scanforge._calls.arguments import type_name
from scanforge._dtypes import INT64
from scanforge._engine.arrays import Array, Device
from scanforge._libraries.torch.adapter import TORCH


class Ranks:
    def __init__(self, group: Any):
        if not (dist.is_available() and dist.is_initialized()):
            raise ValueError(
                "there is no process group; call torch.distributed.init_process_group first"
            )
        if group is dist.GroupMember.NON_GROUP_MEMBER:
            raise ValueError("group does not include this process; call from its members only")
        if not (group is None or isinstance(group, dist.ProcessGroup)):
            raise TypeError(
                f"group must be a torch.distributed process group, not {type_name(group)}; "
                "for a device mesh, pass mesh.get_group(name)"
            )
        self._group = group
        self.size, self.rank = dist.get_world_size(group), dist.get_rank(group)

    @property
    def are_on_gloo(self) -> bool:
        return dist.get_backend(self._group) == dist.Backend.GLOO

    def place(self, reverse: bool) -> int:
        """How many ranks a scan passes before this one."""
        return self.size - 1 - self.rank if reverse else self.rank

    def extremes(self, number: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The lowest and highest of the ranks' numbers, each with the first rank that has it."""
        both = torch.tensor([number, -number], device="cpu") * self.size + self.rank
        dist.all_reduce(both, dist.ReduceOp.MIN, group=self._group)
        lowest, (negated, rank) = (divmod(x, self.size) for x in both.tolist())
        return lowest, (-negated, rank)

    def gather(self, pieces: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Every rank's copy of each int64 tensor, along a new first dimension."""
        message = torch.cat([piece.reshape(-1) for piece in pieces])
        messages = message.new_empty(self.size * len(message))
        # The second is the older name.
        all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        all_gather(messages, message, group=self._group)
        columns = torch.split(messages.view(self.size, -1), [x.numel() for x in pieces], 1)
        return [got.view(self.size, *own.shape) for got, own in zip(columns, pieces, strict=True)]

    def broadcast(self, tensor: torch.Tensor, place: int, reverse: bool) -> torch.Tensor:
        """That of the rank at this place in a scan."""
        rank = self.size - 1 - place if reverse else place
        source = rank if self._group is None else dist.get_global_rank(self._group, rank)
        copy = tensor.clone(memory_format=torch.contiguous_format)
        dist.broadcast(copy, source, group=self._group)
        return copy


def numbers_on(device: Device, *numbers: int) -> Array:
    """Filled in on the device: a copy from the host would wait for it."""
    tensor = TORCH.allocator((len(numbers),), (0,), INT64, device)()
    for index, number in enumerate(numbers):
        tensor[index].fill_(number)
    return tensor
