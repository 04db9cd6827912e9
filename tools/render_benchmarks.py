"""Writes docs/benchmarks.md and its chart from the files that `scanforge bench --json` saved.

Files from the same kind of machine are merged. Where two hold the same case and contender, the
one whose run started later wins.

Usage: python tools/render_benchmarks.py [FOLDER]
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scanforge._bench import results, tables
from scanforge._bench.contenders import PEERS
from scanforge._bench.environment import machine_title
from scanforge._bench.results import OURS, Record, Run
from scanforge._bench.suites import SUITES
from scanforge._bench.summaries import lost_cases, summaries
from scanforge._bench.tables import Table

FOLDER = Path(__file__).parents[1] / "docs" / "benchmarks"
CHART = "chart.png"

CHARTED = (
    "cumsum float32",
    "logcumsumexp float32",
    "logcumsumexp complex64",
    "linear_recurrence float32",
)
# Colour, marker. The markers keep the peers apart for readers who cannot tell the colours.
OUR_STYLE = "#0b5fd4", "o"
PEER_STYLES = {
    "numpy": ("#7a869a", "v"),
    "torch": ("#e8590c", "s"),
    "torch.compile": ("#e6b012", "D"),
    "jax": ("#9c4dcc", "^"),
    "jax.lax.scan": ("#d6336c", "<"),
    "scipy": ("#0c8599", ">"),
    "accelerated-scan": ("#0c8599", "*"),
    "cupy": ("#2f9e44", "P"),
    "cub": ("#343a40", "X"),
    "paddle": ("#8d6e63", "p"),
}

METHOD = f"""\
## Method

A scan has to read its input and write its output, so it cannot be much faster than a copy. Figures
are therefore **in copies**: a call's time, divided by the time of a copy that moves the same bytes
in the same run. The copy is timed before and after the call, and the faster time counts. Lower is
better, and 1 is the practical limit.

- Each time is the median of warm runs of the public call, its allocations included. A slow peer
  gets one to three runs; on the CPU, one that needs over half a second is timed on its first.
- Before it is timed, every element of scanforge's result is checked against a separate 64-bit
  computation. Peers are spot-checked.
- On the CPU the arrays are NumPy's. The copy runs on scanforge's threads and, like the call, fills
  a new array. A call that writes a smaller share of its bytes than the copy does can come in below
  1, because fresh pages are the costly part. Both CPUs are shared virtual machines, on which a
  single figure moves by 15% or more between runs.
- On the H100 and on 16 cores, most peers were timed in separate runs, each with its own copy.
  Cases that the page lacks have not been timed with the present kernels.
- Start-up times assume that Python's bytecode is cached, as it is after `pip install`.
- On the GPU the arrays are PyTorch's. Times come from CUDA events, with the L2 cache flushed and
  the work queued ahead, so that the host's launch time is left out. JAX is timed alike, on its
  own stream and always under `jit`. CUB runs in place, through CuPy.
- A peer without the function runs what its user would write. For a recurrence that is
  `associative_scan` or `lax.scan` in JAX, `cumsum` and `logcumsumexp` of logarithms in PyTorch,
  `lfilter` in SciPy, a loop over time in NumPy, and accelerated-scan's Triton kernels with the
  transposes that put time last. PyTorch's `cummax` and `cummin` always write indices, so they are
  compared with the call that does too.
- `where` and int32 `segments` are as large as the input. `offsets` mix lengths from 0 to half the
  line. `user-written` is a sum through `associative_scan`, against `cumsum`; `4x4 matrices` is an
  unrolled matrix product through it. One in 128 `zero gates` is 0, and `tiny gates` are
  exp(-10 |normal|). `300 arrays` are vectors and matrices in turn, and PyTorch runs its
  `_amp_foreach_non_finite_check_and_unscale_` on them.
- The [examples of `sf.scan`](examples.md#steps) run as they are, on tensors, and are checked
  against a PyTorch loop in float32, gradients too. Their least traffic reads the arguments twice
  and the cotangent once, and writes the result and the gradients. `viterbi` and `mamba-forward`
  have no backward pass. `selective` is `selective_scan` with every option and channels last.
  `lax.scan` runs the same step under `jit`, also for the `parallel` rows. `linear_recurrence` and
  flash-linear-attention's `fused_recurrent` kernels get their gates from eager PyTorch. mamba-ssm
  always gets its own memory order.

`geomean` is the geometric mean over the grid, unless the row names other cases, and a peer's column
holds its own. `lead` is that of the fastest peer's time over scanforge's, case by case. A row of
several types gives the range of their means; a peer's range covers the types that it has. `-` means
that a peer lacks some of the row's cases or was not run, and `*` that one of its results was off by
more than 5% of the largest value. On each library's arrays, `worst ratio` is scanforge's time there
over its time on PyTorch's (GPU) or NumPy's (CPU), and `library's` is that library's own function.

This page is generated by `make benchmark-page` from the JSON files in
[`{FOLDER.name}/`]({FOLDER.name}), which hold every single time."""


@dataclass
class Machine:
    title: str
    runs: list[Run] = field(default_factory=list)
    _cases: dict[tuple[str, ...], Record] = field(default_factory=dict)

    @property
    def records(self) -> list[Record]:
        suites = list(SUITES)
        return sorted(self._cases.values(), key=lambda record: suites.index(record["suite"]))

    def add(self, run: Run) -> None:
        self.runs.append(run)
        for record in run["records"]:
            key = record["suite"], tables.subject(record), record["name"]
            earlier = self._cases.get(key)
            if earlier and earlier["shape"] != record["shape"]:
                raise ValueError(f"the runs on {self.title} differ in size, at {', '.join(key)}")
            timings = (earlier["timings"] if earlier else {}) | record["timings"]
            self._cases[key] = record | {"timings": timings}


def load_machines(folder: Path) -> list[Machine]:
    """GPUs first, then CPUs from the most threads to the fewest."""
    runs = [results.load(path) for path in sorted(folder.glob("*.json"))]
    if not runs:
        raise ValueError(f"{folder} holds no results; save some with scanforge bench --json")
    machines: dict[str, Machine] = {}
    for run in sorted(runs, key=lambda run: run["started"]):
        title = machine_title(run["hardware"])
        machines.setdefault(title, Machine(title)).add(run)
    for machine in machines.values():
        if faults := [fault for record in machine.records for fault in results.our_faults(record)]:
            raise ValueError("\n".join([f"scanforge failed on {machine.title}:", *faults]))

    def rank(machine: Machine) -> tuple[bool, int]:
        run = machine.runs[0]
        return run["device"] == "cpu", -run["hardware"]["threads"]

    return sorted(machines.values(), key=rank)


def machine_section(machine: Machine) -> Iterator[str]:
    records, latest = machine.records, machine.runs[-1]
    hardware = latest["hardware"]
    versions = ", ".join(f"{name} {version}" for name, version in latest["versions"].items())
    commands = dict.fromkeys(run["command"] for run in machine.runs)

    yield f"## {machine.title}"
    yield f"{hardware['system']}, {hardware['processor']}, {hardware['cores']} cores; {versions}."
    yield "\n".join(["```sh", *commands, "```"])
    for suite, title in (("grid", "The grid"), ("odd", "The odd grid")):
        scans = (r for r in records if r["suite"] == suite and r["axis"] is not None)
        if shapes := {record["name"]: tables.geometry(record) for record in scans}:
            yield Table(title, ["", *shapes], [["shape", *shapes.values()]], 1).markdown()
    yield from (table.markdown() for table in summaries(records))
    if failures := tables.peer_failures(records):
        yield "\n".join(f"- `{line.replace('`', '')}`" for line in failures)
    if (lost := lost_cases(records)).rows:
        yield lost.markdown()
    elif any(name in PEERS for name in tables.contenders(records)):
        yield "No peer is faster in any of these cases."


def page(machines: Sequence[Machine], chart_link: str) -> str:
    blocks = ["# Benchmarks", f"![scanforge and its peers on each shape]({chart_link})", METHOD]
    blocks += (block for machine in machines for block in machine_section(machine))
    return "\n\n".join(blocks) + "\n"


def draw_panel(axes: Axes, records: Sequence[Record], limit: float) -> None:
    """A line for each shape, with a mark for each contender on a logarithmic scale."""
    for row, record in enumerate(records):
        for name in tables.contenders([record]):
            for value in tables.copies([record], name):
                colour, marker = OUR_STYLE if name == OURS else PEER_STYLES[name]
                size = 80 if name == OURS else 40
                title = tables.title_of(name)
                axes.scatter(value, row, size, colour, marker=marker, lw=0, label=title, zorder=3)
        for value in tables.copies([record], OURS):
            text = tables.number(value)
            axes.text(0.16, row, text, color=OUR_STYLE[0], weight="bold", size=9, va="center")
    axes.set(xscale="log", xlim=(0.15, limit), ylim=(len(records) - 0.5, -0.5))
    ticks = [tick for tick in (1, 10, 100, 1000) if tick < limit]
    axes.set_xticks(ticks, [f"{tick}" for tick in ticks])
    axes.set_yticks(range(len(records)), [record["name"] for record in records])
    axes.minorticks_off()
    axes.tick_params(length=0, labelsize=9, labelcolor="#495057")
    axes.grid(axis="x", color="#e9ecef")
    axes.hlines(range(len(records)), 1, limit, color="#e9ecef", zorder=1)
    axes.axvline(1, color="#868e96", linewidth=1, zorder=2)
    axes.spines[:].set_visible(False)


def chart(machines: Sequence[Machine]) -> Figure:
    """A row of panels for the first machine of each kind of device."""
    rows: dict[str, tuple[str, list[list[Record]]]] = {}
    for machine in machines:
        grid = (record for record in machine.records if record["suite"] == "grid")
        groups = tables.grouped(grid, tables.subject)
        if panels := [groups[label] for label in CHARTED if label in groups]:
            rows.setdefault(machine.runs[0]["device"], (machine.title, panels))
    if not rows:
        raise ValueError(f"the chart needs the grid for one of: {', '.join(CHARTED)}")

    figure = Figure(figsize=(13, 0.8 + 2.7 * len(rows)), layout="constrained")
    strips = figure.subfigures(len(rows), squeeze=False)[:, 0]
    marks = {}
    for strip, (title, panels) in zip(strips, rows.values(), strict=True):
        strip.suptitle(title, x=0.005, ha="left", weight="bold", size=11)
        records = [record for panel in panels for record in panel]
        slowest = max(v for name in (OURS, *PEERS) for v in tables.copies(records, name))
        for axes, panel in zip(
            strip.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            draw_panel(axes, panel, max(10, 1.4 * slowest))
            axes.set_title(tables.subject(panel[0]), size=10)
            axes.label_outer()
            handles, labels = axes.get_legend_handles_labels()
            marks |= dict(zip(labels, handles, strict=True))
    figure.legend(marks.values(), marks, loc="outside upper right", ncols=len(marks), frameon=False)
    figure.supxlabel("time as a multiple of a copy of the same bytes (lower is better)", size=10)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER, help="the JSON files")
    folder = parser.parse_args(argv).folder.resolve()
    try:
        machines = load_machines(folder)
        figure = chart(machines)
    except ValueError as error:
        sys.exit(str(error))
    figure.savefig(folder / CHART, dpi=150)
    page_path = folder.parent / f"{folder.name}.md"
    page_path.write_text(page(machines, f"{folder.name}/{CHART}"))
    print(f"Wrote {page_path} and {folder / CHART}")


if __name__ == "__main__":
    main()
