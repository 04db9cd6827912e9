"""Samples tokens from the smallest set of likely ones whose probability reaches p.

With tokens sorted by probability, one belongs to that set if the mass before it is below p. That
is an exclusive sum, and the same sum turns a uniform number into a token. The probabilities may
stay in bfloat16: `dtype` widens them inside the kernel.
"""

import sys

import torch

import scanforge as sf

TOP_P = 0.9


def sample_top_p(probabilities: torch.Tensor, p: float, uniform: torch.Tensor) -> torch.Tensor:
    """A token for each row of [batch, vocabulary], given a number in [0, 1) for each."""
    ranked, tokens = probabilities.sort(dim=-1, descending=True, stable=True)
    # The mass before each token, and then the total.
    mass = sf.cumsum(ranked, axis=-1, dtype=torch.float32, include_initial=True)
    kept = (mass[:, :-1] < p).sum(dim=-1, keepdim=True)
    threshold = uniform[:, None] * mass.gather(-1, kept)
    rank = (mass[:, 1:] < threshold).sum(dim=-1, keepdim=True)
    return tokens.gather(-1, rank)[:, 0]


def by_loop(probabilities: list[float], p: float, uniform: float) -> int:
    nucleus, mass = [], 0.0
    for token in sorted(range(len(probabilities)), key=lambda token: -probabilities[token]):
        mass += probabilities[token]
        nucleus.append((token, mass))
        if mass >= p:
            break
    return next(token for token, reached in nucleus if reached >= uniform * mass)


def main() -> None:
    torch.manual_seed(0)
    batch, vocabulary = 16, 32_000
    probabilities = (2 * torch.randn(batch, vocabulary)).softmax(dim=-1).bfloat16()
    uniform = torch.rand(batch)
    rows = zip(probabilities.tolist(), uniform.tolist(), strict=True)
    expected = [by_loop(row, TOP_P, number) for row, number in rows]

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        tokens = sample_top_p(probabilities.to(device), TOP_P, uniform.to(device)).tolist()
        same = sum(ours == looped for ours, looped in zip(tokens, expected, strict=True))
        print(f"Top-p sampling from {vocabulary:,} bfloat16 probabilities, on {device}")
        print(f"  {same} of {batch} tokens are those of a plain loop in float64")
        if same != batch:
            sys.exit("They should all be.")


if __name__ == "__main__":
    main()
