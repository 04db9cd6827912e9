"""Records as tables, for the terminal and for Markdown."""

from __future__ import annotations

import operator
import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from scanforge._bench.contenders import PEERS
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.results import OURS, Record, Timing, is_ours
from scanforge._bench.steps.cases import HOST_CALL
from scanforge._bench.suites import SMALL_CALL, SUITES

LEGEND = "-: the peer lacks this function or type. *: the peer's result is off by more than 5%."
_SLOWEST_SHOWN = 10

Key = TypeVar("Key", bound=Hashable)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    # So many leading columns are words, and align left.
    labels: int

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        aligned = (
            "  ".join(
                cell.ljust(width) if index < self.labels else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )
        return "\n".join([self.title, *aligned])

    def markdown(self) -> str:
        rule = ["---" if index < self.labels else "---:" for index in range(len(self.header))]
        lines = (f"| {' | '.join(line)} |" for line in (self.header, rule, *self.rows))
        return "\n".join([f"{self.title}:", "", *lines]).replace("* |", "\\* |")


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups


def subject(record: Record) -> str:
    return f"{function_name(record)} {record['dtype']}"


def function_name(record: Record) -> str:
    return record["function"] + (" with indices" if "return_indices" in record["options"] else "")


def geometry(record: Record) -> str:
    parts = [" x ".join(map(str, record["shape"]))]
    if len(record["shape"]) > 1 and record["axis"] is not None:
        parts.append(f"axis {record['axis']}")
    return ", ".join(parts + peculiarities(record))


def peculiarities(record: Record) -> list[str]:
    options = [item for item in record["options"].items() if item[0] != "return_indices"]
    words = [name if value is True else f"to {value}" for name, value in options]
    return [record["variant"], *words] if record["variant"] else words


def gradient_unit(record: Record) -> str:
    return FUNCTIONS[record["function"]].gradient_unit[1]


def title_of(contender: str) -> str:
    return PEERS[contender].title if contender in PEERS else contender


def contenders(records: Iterable[Record]) -> list[str]:
    """Those with anything to show, in order of appearance."""
    timings = [item for record in records for item in record["timings"].items()]
    shown = {name for name, timing in timings if timing["status"] != "unsupported"}
    return [name for name in dict.fromkeys(name for name, _ in timings) if name in shown]


def copies(records: Iterable[Record], contender: str) -> list[float]:
    timings = (record["timings"].get(contender) for record in records)
    return [timing["copies"] for timing in timings if timing and "copies" in timing]


def number(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:.0f}"


def cell(timing: Timing | None, unit: Literal["copies", "us", "ms"] = "copies") -> str:
    if timing is None or timing["status"] == "unsupported":
        return "-"
    if "seconds" not in timing:
        return timing["status"]
    if unit == "copies":
        value = timing["copies"]
    else:
        value = timing["seconds"] * (1e6 if unit == "us" else 1e3)
    return number(value) + ("*" if timing["status"] == "inexact" else "")


def mean_and_worst(values: Sequence[float]) -> list[str]:
    return [number(statistics.geometric_mean(values)), number(max(values))] if values else ["-"] * 2


def shape_names(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(record["name"] for record in records))


def cells_by_shape(records: Sequence[Record], contender: str, shapes: Sequence[str]) -> list[str]:
    timings = {record["name"]: record["timings"].get(contender) for record in records}
    cells = [cell(timings.get(name)) for name in shapes]
    return cells + mean_and_worst(copies(records, contender))


def by_shape(title: str, records: Sequence[Record]) -> Table:
    """A row for each function, type and contender; a column for each shape."""
    shapes = shape_names(records)
    rows = [
        ["" if index else label, title_of(name), *cells_by_shape(group, name, shapes)]
        for label, group in grouped(records, subject).items()
        for index, name in enumerate(contenders(group))
    ]
    return Table(title, ["", "", *shapes, "geomean", "worst"], rows, 2)


def by_case(
    title: str,
    records: Sequence[Record],
    unit: Literal["copies", "us", "ms"] = "copies",
    label_of: Callable[[Record], str] = geometry,
) -> Table:
    """A row for each case; a column for each contender."""
    names = contenders(records)
    rows = [
        [subject(record), label_of(record)]
        + [cell(record["timings"].get(name), unit) for name in names]
        for record in records
    ]
    if unit == "copies" and len(records) > 1:
        summaries = [mean_and_worst(copies(records, name)) for name in names]
        for index, label in enumerate(("geomean", "worst")):
            rows.append([label, "", *(summary[index] for summary in summaries)])
    return Table(title, ["", "shape", *map(title_of, names)], rows, 2)


def _against_baselines(title: str, records: Sequence[Record]) -> Table:
    """A row for each variation; for each function and type, its copies and its relative cost."""
    subjects = grouped(records, subject)
    cases = {(subject(record), record["name"]): record for record in records}
    ratios: dict[str, list[float]] = {label: [] for label in subjects}
    rows = []
    for name, group in grouped(records, lambda record: record["name"]).items():
        if (baseline := group[0]["baseline"]) is None:
            continue
        row = [name, baseline]
        for label in subjects:
            pair = [cases[key] for key in ((label, name), (label, baseline)) if key in cases]
            figures = copies(pair, OURS)
            row.append(cell(cases[label, name]["timings"][OURS]) if (label, name) in cases else "-")
            if len(figures) == 2:
                ratios[label].append(figures[0] / figures[1])
            row.append(number(ratios[label][-1]) if len(figures) == 2 else "-")
        rows.append(row)
    for index, summary in enumerate(("geomean", "worst")):
        pairs = (("", mean_and_worst(values)[index]) for values in ratios.values())
        rows.append([summary, "", *(text for pair in pairs for text in pair)])
    header = ["", "against", *(text for label in subjects for text in (label, "relative"))]
    return Table(title, header, rows, 2)


def _spread(title: str, records: Sequence[Record]) -> Iterator[Table]:
    rows = []
    for label, group in grouped(records, subject).items():
        values = copies(group, OURS)
        rows.append([label, str(len(values)), *mean_and_worst(values)])
    yield Table(title, ["", "shapes", "geomean", "worst"], rows, 1)
    slowest = sorted(records, key=lambda record: copies([record], OURS), reverse=True)
    table = by_case("The slowest of them", slowest[:_SLOWEST_SHOWN])
    yield table._replace(rows=table.rows[: min(len(slowest), _SLOWEST_SHOWN)])


def extra_memory(records: Sequence[Record]) -> Iterator[Table]:
    rows = []
    for label, group in grouped(records, subject).items():
        for name in contenders(group):
            timings = [record["timings"][name] for record in group if name in record["timings"]]
            if extras := [timing["extra_arrays"] for timing in timings if "extra_arrays" in timing]:
                rows.append([label, title_of(name), number(max(extras))])
    if rows:
        title = "Peak memory beyond the output and the gradients, in units of the input"
        yield Table(title, ["", "", "worst"], rows, 2)


def _by_example(title: str, records: Sequence[Record], unit: Literal["us", "ms"]) -> Table:
    table = by_case(title, records, unit, lambda record: f"{geometry(record)}, {record['dtype']}")
    rows = [[record["name"], *row[1:]] for record, row in zip(records, table.rows, strict=True)]
    return table._replace(rows=rows)


def _steps(title: str, records: Sequence[Record]) -> Iterator[Table]:
    if large := [record for record in records if record["name"] != HOST_CALL]:
        table = _by_example(f"{title}, in milliseconds", large, "ms")
        table.header.insert(2, "of least traffic")
        for record, row in zip(large, table.rows, strict=True):
            row.insert(2, cell(record["timings"].get(OURS)))
        yield table
    if small := [record for record in records if record["name"] == HOST_CALL]:
        yield _by_example("A warm forward call on the host's clock, in microseconds", small, "us")
    rows = [
        [
            record["name"],
            title_of(name),
            number(timing["peak_bytes"] / 2**20),
            number(timing["extra_arrays"]),
        ]
        for record in records
        for name, timing in record["timings"].items()
        if record["name"].startswith(("mamba", "selective")) and "peak_bytes" in timing
    ]
    if rows:
        header = ["", "", "MiB", "arrays like the input, beyond the result and the gradients"]
        yield Table("Mamba's peak memory", header, rows, 2)


def _filters(title: str, records: Sequence[Record]) -> Table:
    """A row for each number of sections; a column for each shape, pass and contender."""
    rows: dict[str, dict[str, str]] = {}
    for record in records:
        shape = " x ".join(map(str, record["shape"]))
        shape += " with backward" if record["name"].endswith("backward") else ""
        row = rows.setdefault(f"{subject(record)}, {record['variant']}", {})
        for name in contenders([record]):
            row[shape if name == OURS else f"{title_of(name)}, {shape}"] = cell(
                record["timings"][name]
            )
    header = list(dict.fromkeys(column for row in rows.values() for column in row))
    body = [[label, *(row.get(column, "-") for column in header)] for label, row in rows.items()]
    return Table(title, ["", *header], body, 1)


def tables(records: Sequence[Record]) -> Iterator[Table]:
    for suite, group in grouped(records, lambda record: record["suite"]).items():
        summary = SUITES[suite].summary
        title = f"{summary}, in copies"
        if suite == "grid":
            if scans := [record for record in group if record["axis"] is not None]:
                yield by_shape(title, scans)
            if others := [record for record in group if record["axis"] is None]:
                yield by_case("Elementwise functions, in copies", others)
        elif suite in ("odd", "filter"):
            yield by_shape(title, group)
        elif suite == "libraries":
            if large := [record for record in group if record["name"] != SMALL_CALL]:
                yield by_shape(title, large)
            if small := [record for record in group if record["name"] == SMALL_CALL]:
                yield by_case(f"{summary}, in microseconds", small, "us")
        elif suite == "gradient":
            for unit, alike in grouped(group, gradient_unit).items():
                yield by_shape(f"{summary}, in {unit}", alike)
            yield from extra_memory(group)
        elif suite == "training":
            yield by_shape(f"{summary}, in {gradient_unit(group[0])}", group)
        elif suite == "random":
            yield from _spread(title, group)
        elif suite in ("latency", "lists"):
            yield by_case(f"{summary}, in microseconds", group, "us")
        elif suite == "calls":
            yield by_case(f"{summary}, in microseconds", group, "us", operator.itemgetter("name"))
        elif suite == "steps":
            yield from _steps(summary, group)
        elif suite == "filters":
            yield _filters(title, group)
        elif suite == "first-steps":
            yield _by_example(f"{summary}, in milliseconds", group, "ms")
        elif suite == "startup":
            yield by_case(f"{summary}, in milliseconds", group, "ms")
        elif any(record["baseline"] for record in group):
            yield _against_baselines(title, group)
        else:
            yield by_case(title, group)


def peer_failures(records: Iterable[Record]) -> list[str]:
    """Each peer's distinct errors, with the first case that raised each."""
    first_cases: dict[tuple[str, str], str] = {}
    for record in records:
        for name, timing in record["timings"].items():
            if timing["status"] == "failed" and not is_ours(name):
                first_cases.setdefault((name, timing["note"]), subject(record))
    return [
        f"{title_of(name)} failed on {case}: {note}" for (name, note), case in first_cases.items()
    ]
