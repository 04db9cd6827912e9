"""Prints the error of linear_recurrence in single precision beside that of a plain loop.

Both get the same stored inputs: the gates named in the table, and standard normal terms. The exact
result is a plain loop in double precision, whose own error is 2^-29 of the other loop's. Errors
are relative to the root mean square of that result.

Usage: python tools/recurrence_error.py [--steps N] [--device cuda]
"""

import argparse

import numpy as np

import scanforge as sf


def gate_cases(steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "random in (0, 1)": rng.random(steps, np.float32),
        "constant 0.999": np.full(steps, 0.999, np.float32),
        "constant 1 - 1e-6": np.full(steps, 1 - 1e-6, np.float32),
        "unit phasor exp(0.1i)": np.full(steps, np.exp(0.1j), np.complex64),
    }


def plain_loop(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy's scalars round every product and sum to the type of the arrays."""
    result, h = np.empty_like(b), b.dtype.type(0)
    for t, (gate, term) in enumerate(zip(a, b, strict=True)):
        result[t] = h = gate * h + term
    return result


def scan(a: np.ndarray, b: np.ndarray, device: str) -> np.ndarray:
    if device == "cpu":
        return sf.linear_recurrence(a, b)
    import torch

    return sf.linear_recurrence(*(torch.tensor(x, device=device) for x in (a, b))).cpu().numpy()


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=10**6)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    print("| gates | scanforge, largest | loop, largest | scanforge, RMS | loop, RMS |")
    print("|---|--:|--:|--:|--:|")
    for name, a in gate_cases(arguments.steps, rng).items():
        b = rng.standard_normal(arguments.steps).astype(a.dtype)
        wide = np.promote_types(a.dtype, np.float64)
        exact = plain_loop(a.astype(wide), b.astype(wide))
        results = scan(a, b, arguments.device), plain_loop(a, b)
        errors = [np.abs(result - exact) / root_mean_square(exact) for result in results]
        figures = [measure(error) for measure in (np.max, root_mean_square) for error in errors]
        print(f"| {name} | {' | '.join(f'{figure:.1e}' for figure in figures)} |")


if __name__ == "__main__":
    main()
