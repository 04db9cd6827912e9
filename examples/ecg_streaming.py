"""Runs the 10 Hz resonator of ecg_resonator.py as a recurrence, on a signal that comes in pieces.

The filter h[t] = p h[t-1] + x[t] needs no logarithms when it is written as it stands, and so works
in single precision. The final state of each piece is the initial state of the next.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.signal
import torch

import scanforge as sf

DATA = Path(__file__).parent / "data" / "ecg.npz"
RATE = 360  # samples per second
POLE = complex(0.99 * np.exp(2j * np.pi * 10 / RATE))
TOLERANCE = 1e-5  # of the response's peak


def resonate(pieces: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    state = 0
    for piece in pieces:
        response, state = sf.linear_recurrence(POLE, piece, initial=state, return_final=True)
        yield response


def main() -> None:
    millivolts = (np.load(DATA)["ecg"].astype(float) - 1024) / 200
    expected = scipy.signal.lfilter([1], [1, -POLE], millivolts)

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        pieces = torch.tensor(millivolts, dtype=torch.float32, device=device).split(10 * RATE)
        response = torch.cat(list(resonate(pieces))).cpu().numpy()
        error = abs(response - expected).max() / abs(expected).max()
        print(f"Resonator over {len(pieces)} pieces of an ECG in {response.dtype}, on {device}")
        print(f"  differs from scipy.signal.lfilter by {error:.1e} of its peak")
        if not error <= TOLERANCE:
            sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
