"""Fits an equaliser by gradient descent, to undo what a poor amplifier did to an ECG.

The amplifier's response has a hump, a dip and a ring. The equaliser is three bell filters, each
with a frequency, a gain and a width, and it learns from the spoilt and the clean signal alone.

Usage: python ecg_equaliser.py [PICTURE]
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
# For each bell: the logarithms of its frequency in hertz, its gain and its quality factor.
AMPLIFIER = torch.tensor([[3.0, 2.5, 0.8], [12, 0.3, 1.5], [45, 4, 2]], dtype=torch.float64).log()
FLAT = torch.tensor([[2.0, 1, 1], [15, 1, 1], [60, 1, 1]], dtype=torch.float64).log()
STEPS = 200


def sections(bells: torch.Tensor) -> torch.Tensor:
    """Analogue bells through the bilinear transform. They are stable for any parameters."""
    hertz, gain, quality = bells.exp().unbind(-1)
    k = torch.tan(torch.pi * hertz / RATE)

    def polynomial(damping: torch.Tensor) -> list[torch.Tensor]:
        return [k * k + damping * k + 1, 2 * (k * k - 1), k * k - damping * k + 1]

    rows = torch.stack(polynomial(gain.sqrt() / quality) + polynomial(gain.rsqrt() / quality), -1)
    return rows / rows[:, 3:4]


def fit(spoilt: torch.Tensor, clean: torch.Tensor) -> torch.Tensor:
    bells = FLAT.to(spoilt.device, copy=True).requires_grad_()
    optimizer = torch.optim.Adam([bells], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        restored = sf.signal.sosfilt(sections(bells), spoilt)
        (restored - clean).square().mean().log().backward()
        optimizer.step()
        schedule.step()
    return sections(bells.detach())


def draw(lines: dict[str, np.ndarray], filters: dict[str, np.ndarray], path: Path) -> None:
    shown = np.arange(3 * RATE)
    figure = Figure(figsize=(10, 6), layout="constrained")
    top, bottom = figure.subplots(2)
    styles = [("lightsteelblue", 1.2), ("black", 2.2), ("crimson", 0.9)]
    for (name, line), (color, width) in zip(lines.items(), styles, strict=True):
        top.plot(shown / RATE, line[shown], color=color, linewidth=width, label=name)
    top.set(title="An electrocardiogram", xlabel="seconds", ylabel="mV", xlim=(0, 3))
    for (name, sos), color in zip(filters.items(), ["steelblue", "crimson", "black"], strict=True):
        hertz, response = scipy.signal.sosfreqz(sos, np.geomspace(0.3, 170, 400), fs=RATE)
        bottom.semilogx(hertz, 20 * np.log10(abs(response)), color=color, label=name)
    bottom.set(title="The equaliser mirrors the amplifier", xlabel="Hz", ylabel="dB")
    top.legend(loc="lower left", ncols=3)
    bottom.legend(loc="lower left", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    picture = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "output" / "ecg_equaliser.png"
    clean = (np.load(HERE / "data" / "ecg.npz")["ecg"].astype("float32") - 1024) / 200
    amplifier = sections(AMPLIFIER).numpy()
    spoilt = scipy.signal.sosfilt(amplifier, clean).astype("float32")

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        signals = [torch.tensor(line, device=device) for line in (spoilt, clean)]
        learnt = fit(*signals)
        restored = sf.signal.sosfilt(learnt, signals[0]).cpu().numpy()
        equaliser = learnt.cpu().numpy()
        before, after = (np.sqrt(np.mean((line - clean) ** 2)) for line in (spoilt, restored))
        difference = abs(restored - scipy.signal.sosfilt(equaliser, spoilt)).max()
        print(f"An equaliser for {len(clean):,} ECG samples, in {STEPS} steps on {device}")
        print(f"  the RMS error falls from {before:.3f} mV to {after:.4f} mV")
        print(f"  its result differs from scipy.signal.sosfilt by {difference:.1e} mV")
        if not (after < before / 20 and difference < 1e-6):
            sys.exit("That is too much.")

    lines = {"spoilt": spoilt, "clean": clean, "restored": restored}
    both = np.concatenate([amplifier, equaliser])
    draw(lines, {"amplifier": amplifier, "equaliser": equaliser, "both": both}, picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
