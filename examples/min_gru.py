"""Trains a minGRU layer on packed sequences, then runs it step by step from its final state.

A minGRU's gates depend only on the input, so h[t] = (1 - z[t]) h[t-1] + z[t] c[t] is a linear
recurrence. The sequences lie end to end with no padding, and `offsets` says where each begins. The
task needs memory: given noisy readings of a level, tell the level.
"""

import sys

import torch
from torch import nn

import scanforge as sf

TOLERANCE = 1e-5


class MinGRU(nn.Module):
    def __init__(self, inputs: int, width: int):
        super().__init__()
        self.project = nn.Linear(inputs, 2 * width)

    def forward(self, x: torch.Tensor, offsets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From [tokens, inputs] to all states [tokens, width] and the last [sequences, width]."""
        logit, candidate = self.project(x).chunk(2, dim=-1)
        # In bfloat16 a gate of 0.999 would round to 1 and never forget. Its logarithm is safe.
        log_keep, update = nn.functional.logsigmoid(-logit), torch.sigmoid(logit) * candidate
        return sf.linear_recurrence(
            log_keep, update, axis=0, log_a=True, offsets=offsets, return_final=True
        )

    def step(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """One more token for each sequence. The state keeps its type, at least float32."""
        logit, candidate = self.project(x).to(state.dtype).chunk(2, dim=-1)
        return torch.lerp(state, candidate, torch.sigmoid(logit))


def pack(sequences: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return torch.cat(sequences), sf.cumsum(lengths, include_initial=True)


def readings(count: int, device: str) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Sequences of different lengths, and the level behind each."""
    levels, lengths = torch.randn(count, 1), torch.randint(10, 60, (count,))
    sequences = [level + torch.randn(n, 1) for level, n in zip(levels, lengths, strict=True)]
    return [sequence.to(device) for sequence in sequences], levels.to(device)


def train(device: str) -> tuple[MinGRU, list[float]]:
    layer, head = MinGRU(1, 16).to(device), nn.Linear(16, 1).to(device)
    optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.05)
    sequences, levels = readings(64, device)
    x, offsets = pack(sequences)
    wanted = levels.repeat_interleave(offsets.diff().to(device), dim=0)
    losses = []
    for _ in range(100):
        states, _ = layer(x, offsets)
        loss = nn.functional.mse_loss(head(states), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return layer, losses


@torch.no_grad()
def decoding_error(layer: MinGRU, device: str) -> float:
    """Scans all but five tokens of each sequence, steps through those, and compares with a loop."""
    sequences, _ = readings(8, device)
    _, state = layer(*pack([sequence[:-5] for sequence in sequences]))
    for tokens in torch.stack([sequence[-5:] for sequence in sequences], dim=1):
        state = layer.step(tokens, state)

    looped = torch.zeros_like(state)
    for i, sequence in enumerate(sequences):
        for token in sequence:
            looped[i] = layer.step(token, looped[i])
    return (state - looped).abs().max().item()


def main() -> None:
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        torch.manual_seed(0)
        layer, losses = train(device)
        error = decoding_error(layer, device)
        print(f"minGRU on 64 packed sequences, on {device}")
        print(f"  the loss falls from {losses[0]:.2f} to {losses[-1]:.2f}; 0.5 needs no memory")
        print(f"  a scan and then single steps differ from a plain loop by {error:.1e}")
        if not losses[-1] < 0.2:
            sys.exit("The layer has not learnt to remember.")
        if not error <= TOLERANCE:
            sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
