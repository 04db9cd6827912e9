"""Fits a Cox model to the Rossi study with a baseline hazard for each stratum.

The strata are the people with and without work experience, and an arrest is weighed only against
the same stratum. Sorted by stratum and then week, every risk set is a suffix of its segment, so
one reversed logcumsumexp with `segments` gives all their totals.
"""

import sys
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.special
import torch

import scanforge as sf

DATA = Path(__file__).parent / "data" / "rossi.csv"
STRATUM = "wexp"
COVARIATES = ["fin", "age", "race", "mar", "paro", "prio"]


def fit(study: np.ndarray, device: str) -> tuple[list[float], float]:
    """The coefficients and the partial log-likelihood that they reach."""
    study = np.sort(study, order=[STRATUM, "week"])
    covariates = torch.tensor(np.column_stack([study[name] for name in COVARIATES]), device=device)
    strata = torch.tensor(study[STRATUM].astype(int), device=device)
    arrested = torch.tensor(study["arrest"] == 1, device=device)
    # Breslow's rule for ties: a risk set starts at the first person with the same stratum and week.
    keys = study[[STRATUM, "week"]]
    risk_set_start = torch.tensor(np.searchsorted(keys, keys), device=device)

    def log_likelihood(coefficients: torch.Tensor) -> torch.Tensor:
        log_hazard = covariates @ coefficients
        log_total_hazard = sf.logcumsumexp(log_hazard, axis=0, reverse=True, segments=strata)
        return (log_hazard - log_total_hazard[risk_set_start])[arrested].sum()

    # Newton's method, with second derivatives through the scan.
    coefficients = covariates.new_zeros(len(COVARIATES))
    for _ in range(8):
        gradient = torch.autograd.functional.jacobian(log_likelihood, coefficients)
        hessian = torch.autograd.functional.hessian(log_likelihood, coefficients)
        coefficients = coefficients - torch.linalg.solve(hessian, gradient)
    return coefficients.tolist(), log_likelihood(coefficients).item()


def fit_with_scipy(study: np.ndarray) -> tuple[np.ndarray, float]:
    """The same from the definition, with each arrest's risk set written out."""
    covariates = np.column_stack([study[name] for name in COVARIATES])
    arrested = study["arrest"] == 1
    arrests = study[arrested, None]
    at_risk = (study[STRATUM] == arrests[STRATUM]) & (study["week"] >= arrests["week"])

    def loss(coefficients: np.ndarray) -> float:
        log_hazard = covariates @ coefficients
        log_total_hazard = scipy.special.logsumexp(log_hazard, axis=1, b=at_risk)
        return (log_total_hazard - log_hazard[arrested]).sum()

    best = scipy.optimize.minimize(loss, np.zeros(len(COVARIATES)), jac="3-point")
    return best.x, -best.fun


def main() -> None:
    study = np.genfromtxt(DATA, delimiter=",", names=True)
    expected, expected_log_likelihood = fit_with_scipy(study)
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        coefficients, log_likelihood = fit(study, device)

        print(f"Cox model stratified by work experience, on {device}")
        print(f"  {'':<15}{'fitted':>12}{'SciPy':>12}")
        for name, value, other in zip(COVARIATES, coefficients, expected, strict=True):
            print(f"  {name:<15}{value:12.6f}{other:12.6f}")
        print(f"  {'log-likelihood':<15}{log_likelihood:12.4f}{expected_log_likelihood:12.4f}")

        if not np.allclose(coefficients, expected, rtol=0, atol=1e-5):
            sys.exit("The coefficients are more than 1e-5 from SciPy's.")
        if not abs(log_likelihood - expected_log_likelihood) <= 1e-7:
            sys.exit("The log-likelihood is more than 1e-7 from SciPy's.")


if __name__ == "__main__":
    main()
