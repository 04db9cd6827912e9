"""Finds the heartbeats in an ECG with a 10 Hz resonator, and saves a picture of them.

The filter h[t] = p h[t-1] + x[t] unrolls to h[t] = p^t * sum(x[s] / p^s for s <= t). Those powers
overflow on a long recording, but their logarithms do not, and the sum becomes a complex
logcumsumexp.

Usage: python ecg_resonator.py [PICTURE]
"""

import sys
from pathlib import Path

import numpy as np
import scipy.signal
import torch
from matplotlib.figure import Figure

import scanforge as sf

HERE = Path(__file__).parent
RATE = 360  # samples per second
POLE = 0.99 * np.exp(2j * np.pi * 10 / RATE)
TOLERANCE = 1e-9  # of the response's peak


def resonate(signal: torch.Tensor) -> torch.Tensor:
    # The phases reach 19,000 radians, of which complex64 would keep only three decimals.
    steps = torch.arange(len(signal), dtype=torch.float64, device=signal.device)
    log_powers = steps * complex(np.log(POLE))
    # A negative sample gets the phase pi; a zero becomes -inf and adds nothing.
    log_signal = signal.to(torch.complex128).log()
    return (log_powers + sf.logcumsumexp(log_signal - log_powers, axis=0)).exp()


def draw(millivolts: np.ndarray, response: np.ndarray, path: Path) -> None:
    shown = np.arange(10 * RATE)
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(shown / RATE, millivolts[shown], color="black", linewidth=0.8)
    top.set(title="An electrocardiogram", ylabel="mV")
    bottom.plot(shown / RATE, response[shown].real, color="lightsteelblue", label="real part")
    bottom.plot(shown / RATE, abs(response[shown]), color="crimson", label="magnitude")
    bottom.set(title="A 10 Hz resonator rings at each beat", xlabel="seconds", xlim=(0, 10))
    bottom.legend(loc="lower right", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    picture = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "output" / "ecg_resonator.png"
    millivolts = (np.load(HERE / "data" / "ecg.npz")["ecg"].astype(float) - 1024) / 200
    expected = scipy.signal.lfilter([1], [1, -POLE], millivolts)

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        response = resonate(torch.tensor(millivolts, device=device)).cpu().numpy()
        error = abs(response - expected).max() / abs(expected).max()
        print(f"Resonator over {len(millivolts):,} ECG samples, on {device}")
        print(f"  differs from scipy.signal.lfilter by {error:.1e} of its peak")
        if not error <= TOLERANCE:
            sys.exit(f"That is more than {TOLERANCE}.")

    draw(millivolts, response, picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
