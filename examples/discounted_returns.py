"""Computes discounted returns and generalized advantage estimates (GAE) for a rollout.

Both are recurrences that run backwards in time. Arrays are [time, environment], and `done` marks
the last step of an episode: the gate is 0 there, so nothing flows back from the next episode.
"""

import sys

import torch

import scanforge as sf

GAMMA, LAMBDA = 0.99, 0.95
TOLERANCE = 1e-4


def discounted_returns(
    rewards: torch.Tensor, done: torch.Tensor, last_value: torch.Tensor
) -> torch.Tensor:
    """`last_value` stands for the rewards after the end of the rollout."""
    return sf.linear_recurrence(GAMMA * ~done, rewards, axis=0, reverse=True, initial=last_value)


def advantages(rewards: torch.Tensor, done: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values` has one more step than `rewards`."""
    discounts = GAMMA * ~done
    surprises = rewards + discounts * values[1:] - values[:-1]
    return sf.linear_recurrence(LAMBDA * discounts, surprises, axis=0, reverse=True)


def by_loop(
    rewards: torch.Tensor, done: torch.Tensor, values: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    returns, estimates = torch.empty_like(rewards), torch.empty_like(rewards)
    future, estimate = values[-1], torch.zeros_like(values[-1])
    for t in reversed(range(len(rewards))):
        future = returns[t] = rewards[t] + torch.where(done[t], 0, GAMMA * future)
        ahead = GAMMA * (values[t + 1] + LAMBDA * estimate)
        estimate = estimates[t] = rewards[t] - values[t] + torch.where(done[t], 0, ahead)
    return returns, estimates


def main() -> None:
    torch.manual_seed(0)
    steps, environments = 2048, 64
    rollout = (
        torch.randn(steps, environments),
        torch.rand(steps, environments) < 0.01,
        torch.randn(steps + 1, environments),
    )
    expected = by_loop(*rollout)

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        rewards, done, values = (tensor.to(device) for tensor in rollout)
        results = {
            "returns": discounted_returns(rewards, done, values[-1]),
            "advantages": advantages(rewards, done, values),
        }
        print(f"{steps:,} steps of {environments} environments, on {device}")
        for (name, result), looped in zip(results.items(), expected, strict=True):
            error = (result.cpu() - looped).abs().max().item()
            print(f"  the {name} differ from a plain loop by {error:.1e}")
            if not error <= TOLERANCE:
                sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
