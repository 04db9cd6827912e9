"""Measures the error of scans on the CPU, and writes docs/accuracy.md and its chart.

Usage: python tools/render_accuracy.py [--longest LOG2] [FOLDER]
"""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from render_benchmarks import OUR_STYLE, PEER_STYLES

import scanforge as sf
from scanforge._bench import environment

FOLDER = Path(__file__).parents[1] / "docs"
CHART = "accuracy.png"
TYPES = ("bfloat16", "float16", "float32", "float64")
LOOP = "plain loop"
STYLES = {
    "scanforge": OUR_STYLE,
    "NumPy": PEER_STYLES["numpy"],
    "PyTorch": PEER_STYLES["torch"],
    "JAX": PEER_STYLES["jax"],
    LOOP: PEER_STYLES["jax.lax.scan"],
}
GATE = 255 / 256  # every type holds it exactly

Parts = Sequence[Any]
# For each library: the error at each length.
Errors = dict[str, list[float]]


class Case(NamedTuple):
    function: str
    inputs: str
    make: Callable[[np.random.Generator, int], np.ndarray]


CASES = (
    Case("cumsum", "uniform in (0, 1/256)", lambda rng, n: rng.uniform(0, 1 / 256, n)),
    Case("cumsum", "constant 0.001", lambda rng, n: np.full(n, 0.001)),
    Case("logcumsumexp", "standard normal", lambda rng, n: rng.standard_normal(n)),
    Case("logcumsumexp", "rising from 0 to 10", lambda rng, n: np.linspace(0, 10, n)),
    Case("linear_recurrence", "a = 255/256, b in (0, 1)", lambda rng, n: rng.random(n)),
)


def compose(earlier: Parts, later: Parts) -> Parts:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def pairwise_scan(combine: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
    """Each result is a tree of combines whose depth is the logarithm of the length."""
    if len(parts[0]) < 2:
        return parts
    pairs = combine([x[:-1:2] for x in parts], [x[1::2] for x in parts])
    odd = pairwise_scan(combine, pairs)
    even = combine([x[: (len(parts[0]) - 1) // 2] for x in odd], [x[2::2] for x in parts])
    results = [x.copy() for x in parts]
    for result, at_odd, at_even in zip(results, odd, even, strict=True):
        result[1::2], result[2::2] = at_odd, at_even
    return results


def reference(function: str, x: np.ndarray) -> np.ndarray:
    wide = x.astype(np.float64).astype(np.longdouble)
    if function == "linear_recurrence":
        return pairwise_scan(compose, [np.full_like(wide, GATE), wide])[1]
    terms = wide if function == "cumsum" else np.exp(wide)
    (sums,) = pairwise_scan(lambda a, b: [a[0] + b[0]], [terms])
    return sums if function == "cumsum" else np.log(sums)


def results(function: str, x: np.ndarray) -> Iterator[tuple[str, Any]]:
    if function == "linear_recurrence":
        a = np.full_like(x, GATE)
        yield "scanforge", sf.linear_recurrence(a, x)
        yield "JAX", jax.jit(lambda *ab: jax.lax.associative_scan(compose, ab)[1])(a, x)
        gate = x.dtype.type(GATE)
        yield LOOP, np.fromiter(itertools.accumulate(x, lambda h, b: gate * h + b), x.dtype)
        return
    is_sum = function == "cumsum"
    tensor = torch.from_numpy(x.astype(np.float64)).to(getattr(torch, x.dtype.name))
    yield "scanforge", getattr(sf, function)(x)
    yield "NumPy", (np.add if is_sum else np.logaddexp).accumulate(x)
    yield "PyTorch", getattr(torch, function)(tensor, 0).double()
    yield "JAX", (jax.lax.cumsum if is_sum else jax.lax.cumlogsumexp)(jax.numpy.asarray(x))


def measure(case: Case, dtype: str, lengths: Sequence[int]) -> Errors:
    errors: Errors = {}
    info = ml_dtypes.finfo(dtype)
    least = 1 if case.function == "logcumsumexp" else float(info.smallest_normal)
    for length in lengths:
        x = case.make(np.random.default_rng(0), length).astype(dtype)
        exact = reference(case.function, x)
        unit = np.maximum(abs(exact), least) * float(info.eps)
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            for library, result in results(case.function, x):
                error = abs(np.asarray(result).astype(np.float64) - exact) / unit
                errors.setdefault(library, []).append(float(error.max()))
    return errors


def chart(measured: dict[tuple[Case, str], Errors], lengths: Sequence[int]) -> Figure:
    figure = Figure(figsize=(12, 2.3 * len(CASES) + 0.8), layout="constrained")
    grid = figure.subplots(len(CASES), len(TYPES), sharex=True, sharey="row", squeeze=False)
    # Wide marks lie under narrow ones, so that equal errors stay visible.
    looks = {
        library: {"color": colour, "marker": marker, "markersize": size, "zorder": 20 - size}
        for (library, (colour, marker)), size in zip(STYLES.items(), (4, 9, 7, 6, 8), strict=True)
    }
    for ((case, dtype), errors), axes in zip(measured.items(), grid.flat, strict=True):
        for library, values in errors.items():
            axes.loglog(lengths, values, linewidth=1.3, **looks[library])
        axes.axhline(0.5, color="black", linewidth=0.7, linestyle=":")
        axes.set_xscale("log", base=2)
        axes.set_xticks(lengths)
        axes.minorticks_off()
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
        if case is CASES[0]:
            axes.set_title(dtype)
        if dtype == TYPES[0]:
            axes.set_ylabel(f"{case.function}\n{case.inputs}")
    handles = [Line2D([], [], label=library, **look) for library, look in looks.items()]
    handles.append(Line2D([], [], color="black", linestyle=":", label="half an eps"))
    title = "Largest error, in eps of the type. Lower is better."
    figure.legend(handles=handles, loc="outside upper center", ncols=6, frameon=False, title=title)
    figure.supxlabel("length", fontsize="medium")
    return figure


def _figure(error: float) -> str:
    return f"{float(f'{error:.2g}'):,.0f}" if error >= 10 else f"{error:.2g}"


def page(measured: dict[tuple[Case, str], Errors], longest: int) -> str:
    rows = [
        [f"`{case.function}`, {case.inputs}" * (dtype == TYPES[0]), dtype]
        + [_figure(errors[library][-1]) if library in errors else "" for library in STYLES]
        for (case, dtype), errors in measured.items()
    ]
    header = [["Scan and input", "Type", *STYLES], ["---"] * 2 + ["--:"] * len(STYLES)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in header + rows)
    machine = environment.machine_title(environment.hardware("cpu"))
    return f"""\
# Accuracy

The measured error of one line on a CPU, against its length and type. [Numerics](numerics.md) has
the bounds that hold on every device.

![The error of each library against the length, for each scan and type]({CHART})

## At 2^{longest} elements

The largest error in the line, in eps of the type. Rounding the exact result costs up to 0.5.

{table}

## Method

`python tools/render_accuracy.py` writes this page. It ran on {machine},
with NumPy {np.__version__}, PyTorch {torch.__version__} and JAX {jax.__version__}.
No GPU was measured, and the libraries use other algorithms there.

- Every library gets the same stored input and returns its type. The reference is a pairwise scan
  of that input in `np.longdouble`, which has at least 11 more bits than float64.
- Errors are relative to the result, and for `logcumsumexp` to max(1, abs(result)).
- NumPy's scans are `np.add.accumulate` and `np.logaddexp.accumulate`.
- NumPy and PyTorch have no recurrence. JAX's is `lax.associative_scan`, and the plain loop rounds
  each product and sum to the input's type.
"""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    parser.add_argument("--longest", type=int, default=24, choices=range(4, 29, 4), metavar="LOG2")
    arguments = parser.parse_args(argv)
    if np.finfo(np.longdouble).nmant < 63:
        parser.error("the reference needs a longdouble that is wider than float64")

    lengths = [2**bits for bits in range(4, arguments.longest + 1, 4)]
    measured = {key: measure(*key, lengths) for key in itertools.product(CASES, TYPES)}
    chart(measured, lengths).savefig(arguments.folder / CHART, dpi=90)
    (arguments.folder / "accuracy.md").write_text(page(measured, arguments.longest))


if __name__ == "__main__":
    main()
