"""Results, in the form in which they are saved."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from scanforge._bench.cases import Case

FORMAT_VERSION = 1
OURS = "scanforge"


class Timing(TypedDict):
    # "inexact" is a peer that was timed although its result is far off. "wrong" is ours, untimed.
    status: Literal["ok", "inexact", "unsupported", "failed", "wrong"]
    note: NotRequired[str]
    seconds: NotRequired[float]
    repeats: NotRequired[int]
    # `seconds` over the time of the copy. It is stored so that runs can be merged.
    copies: NotRequired[float]
    # A gradient's peak memory beyond the output and the gradients, in units of the input.
    extra_arrays: NotRequired[float]
    # The same with the output and the gradients.
    peak_bytes: NotRequired[int]


class Record(TypedDict):
    suite: str
    function: str
    dtype: str
    name: str
    shape: list[int]
    axis: int | None
    options: dict[str, str | bool]
    baseline: str | None
    variant: str | None
    copy_seconds: NotRequired[float]
    # By contender; in the startup suite, by stage.
    timings: dict[str, Timing]


class Run(TypedDict):
    format: int
    command: str
    started: str
    complete: bool
    device: str
    hardware: dict[str, Any]
    versions: dict[str, str]
    records: list[Record]


def new_record(case: Case) -> Record:
    return Record(
        suite=case.suite,
        function=case.function,
        dtype=case.dtype,
        name=case.name,
        shape=list(case.shape),
        axis=case.axis,
        options=dict(case.options),
        baseline=case.baseline,
        variant=case.variant,
        timings={},
    )


def failure(error: Exception) -> Timing:
    # Compilers name their temporary files, which would make one fault look like many.
    first_line = re.sub(r"/\S+/\S+: ", "", str(error).strip().partition("\n")[0])
    return Timing(status="failed", note=f"{type(error).__name__}: {first_line}"[:300])


def is_ours(contender: str) -> bool:
    return contender.startswith(OURS)


def our_faults(record: Record) -> list[str]:
    """A line for each of scanforge's own calls that raised or gave a wrong result."""
    case = f"{record['function']} {record['dtype']}, {record['name']} {record['shape']}"
    return [
        f"{name} {timing['status'].upper()} on {case}: {timing['note']}"
        for name, timing in record["timings"].items()
        if is_ours(name) and timing["status"] != "ok"
    ]


def save(run: Run, path: Path) -> None:
    """Replaces the file in one step, so that it is valid whenever the process is stopped."""
    heading = json.dumps({key: value for key, value in run.items() if key != "records"}, indent=1)
    # One record to a line keeps the file small and its diffs readable.
    lines = (json.dumps(_abridged(record), separators=(",", ":")) for record in run["records"])
    records = ",\n".join(lines)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(f'{heading[:-2]},\n "records": [\n{records}\n ]\n}}\n')
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> Run:
    run: Run = json.loads(path.read_text())
    if not isinstance(run, dict) or run.get("format") != FORMAT_VERSION:
        raise ValueError(f"{path} is not a benchmark file of format {FORMAT_VERSION}")
    run["records"] = list(map(_unabridged, run["records"]))
    return run


def _abridged(record: Record) -> dict[str, Any]:
    """Without what goes without saying: empty fields, "ok", and peers that lack the function."""
    timings = {
        name: {key: value for key, value in timing.items() if (key, value) != ("status", "ok")}
        for name, timing in record["timings"].items()
        if timing["status"] != "unsupported"
    }
    filled = {key: value for key, value in record.items() if value not in (None, {})}
    return filled | {"timings": timings}


def _unabridged(saved: Any) -> Record:
    timings = {name: {"status": "ok"} | timing for name, timing in saved["timings"].items()}
    empty: Any = {"axis": None, "options": {}, "baseline": None, "variant": None}
    record: Record = empty | saved | {"timings": timings}
    return record
