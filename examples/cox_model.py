"""Fits a Cox proportional-hazards model to the Rossi recidivism study.

Each arrest is weighed against everyone still free in that week. With people sorted by week, those
risk sets are suffixes, so one reversed logcumsumexp gives all their totals.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import scanforge as sf

DATA = Path(__file__).parent / "data" / "rossi.csv"
PUBLISHED_COEFFICIENTS = {
    "fin": -0.37902189,
    "age": -0.05724593,
    "race": 0.31412977,
    "wexp": -0.15111460,
    "mar": -0.43278257,
    "paro": -0.08498284,
    "prio": 0.09111154,
}
PUBLISHED_LOG_LIKELIHOOD = -659.1206


def fit(study: np.ndarray, device: str) -> tuple[list[float], float]:
    """The coefficients and the partial log-likelihood that they reach."""
    study = np.sort(study, order="week")
    columns = np.column_stack([study[name] for name in PUBLISHED_COEFFICIENTS])
    covariates = torch.tensor(columns, device=device)
    arrested = torch.tensor(study["arrest"] == 1, device=device)
    # Breslow's rule for ties: a risk set starts at the first person with the same week.
    risk_set_start = torch.tensor(np.searchsorted(study["week"], study["week"]), device=device)

    def log_likelihood(coefficients: torch.Tensor) -> torch.Tensor:
        log_hazard = covariates @ coefficients
        log_total_hazard = sf.logcumsumexp(log_hazard, axis=0, reverse=True)
        return (log_hazard - log_total_hazard[risk_set_start])[arrested].sum()

    coefficients = covariates.new_zeros(covariates.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coefficients], max_iter=200, tolerance_change=1e-14, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = -log_likelihood(coefficients)
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return coefficients.tolist(), log_likelihood(coefficients).item()


def main() -> None:
    study = np.genfromtxt(DATA, delimiter=",", names=True)
    published = list(PUBLISHED_COEFFICIENTS.values())
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        coefficients, log_likelihood = fit(study, device)

        print(f"Cox model of {len(study)} people, on {device}")
        print(f"  {'':<15}{'fitted':>12}{'published':>12}")
        for (name, expected), value in zip(
            PUBLISHED_COEFFICIENTS.items(), coefficients, strict=True
        ):
            print(f"  {name:<15}{value:12.6f}{expected:12.6f}")
        print(f"  {'log-likelihood':<15}{log_likelihood:12.4f}{PUBLISHED_LOG_LIKELIHOOD:12.4f}")

        if not np.allclose(coefficients, published, rtol=0, atol=1e-5):
            sys.exit("The coefficients are more than 1e-5 from the published ones.")
        if round(log_likelihood, 4) != PUBLISHED_LOG_LIKELIHOOD:
            sys.exit("The log-likelihood is not the published one.")


if __name__ == "__main__":
    main()
