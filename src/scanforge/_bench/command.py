"""`scanforge bench`."""

from __future__ import annotations

import argparse
import datetime
import math
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from scanforge._bench import environment, results, tables, workers
from scanforge._bench.cases import Case
from scanforge._bench.contenders import PEERS, installed_peers, is_installed
from scanforge._bench.devices import DEFAULT_SIZES, has_type
from scanforge._bench.full_run import full_run
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.measure import Settings
from scanforge._bench.results import Record, Run
from scanforge._bench.steps.models import MODELS
from scanforge._bench.suites import GRID, SUITES, Selection, select
from scanforge._dtypes import BY_NAME

SUMMARY = (
    "Checks and times scanforge beside every installed peer. Figures are in copies: a call's time "
    "over that of a copy that moves the same bytes, so 1 is the limit. The exit status is 1 if "
    "one of scanforge's results is wrong."
)
_INTERRUPTED = 130
_SECONDS_BETWEEN_SAVES = 3


class UsageError(Exception):
    """The arguments ask for something that cannot run here."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, choices: Sequence[str], default: str) -> None:
        help = f"any of: {', '.join(choices)} (default: {default})"
        parser.add_argument(
            flag, nargs="+", action="extend", choices=choices, metavar="NAME", help=help
        )

    parser.add_argument("--device", choices=DEFAULT_SIZES, help="default: cuda if there is a GPU")
    add_list("--suite", [*SUITES, "all"], "grid")
    parser.add_argument(
        "--full",
        action="store_true",
        help="every case on the benchmark page for this device; the other choices narrow that",
    )
    functions = dict.fromkeys(
        [*FUNCTIONS, *(model.function for model in MODELS.values()), "sosfilt"]
    )
    add_list("--function", list(functions), "the main ones of each suite")
    add_list("--dtype", [*BY_NAME, "all"], "a few common ones")
    add_list("--peers", [*PEERS, "none"], "all that are installed")
    parser.add_argument(
        "--shape",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"cases by name, such as: {', '.join(map(shlex.quote, GRID))} (default: all)",
    )
    parser.add_argument(
        "--size",
        type=_within(int, 8, 30),
        metavar="K",
        help="arrays of 2^K elements (default: 24 on the CPU, 26 on the GPU)",
    )
    parser.add_argument(
        "--budget",
        type=_within(float, 1e-6, 3600),
        metavar="SECONDS",
        help="time for each measurement (default: 0.2 on the CPU, 0.015 on the GPU)",
    )
    parser.add_argument(
        "--jobs",
        type=_within(int, 1, 256),
        default=1,
        metavar="N",
        help="compile in N processes at once before timing; each takes a few GB of the device, "
        "and is replaced if a peer hangs or crashes in it",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results as they come")


def _within(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            expected = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"got {text}, expected {expected} in [{low}, {high}]")
        return value

    return parse


def run(arguments: argparse.Namespace, argv: Sequence[str]) -> int:
    device = _choose_device(arguments.device)
    settings = Settings(device, _choose_peers(arguments.peers, device), arguments.budget)
    cases = _choose_cases(arguments, device)
    outcome = _new_run(device, argv)
    try:
        _save(outcome, arguments.json)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"cannot write --json {arguments.json}: {reason}") from None

    measured: dict[Case, Record] = {}

    def checkpoint() -> None:
        outcome["records"] = [measured[case] for case in cases if case in measured]
        outcome["complete"] = len(measured) == len(cases)
        _save(outcome, arguments.json)

    saved_at = time.monotonic()
    try:
        for case, record in _measure(settings, cases, arguments.jobs):
            measured[case] = record
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                checkpoint()
                saved_at = time.monotonic()
    except KeyboardInterrupt:
        print(f"Interrupted after {len(measured)} of {len(cases)} cases.", file=sys.stderr)
    finally:
        checkpoint()
        faults = _report(outcome)
    return 1 if faults else 0 if outcome["complete"] else _INTERRUPTED


def _choose_device(name: str | None) -> str:
    if name == "cpu":
        return name
    has_gpu = bool(environment.gpus())
    if name and not has_gpu:
        raise UsageError("--device cuda needs a GPU and a PyTorch built for it; try --device cpu")
    return "cuda" if has_gpu else "cpu"


def _choose_peers(names: Sequence[str] | None, device: str) -> tuple[str, ...]:
    available = installed_peers(device)
    if names is None:
        return tuple(available)
    if "none" in names:
        if set(names) != {"none"}:
            raise UsageError("--peers takes either none or names, not both")
        return ()
    for name in names:
        if name not in available:
            reason = "is not installed" if device in PEERS[name].devices else f"is no {device} peer"
            raise UsageError(f"--peers: {name} {reason}; choose from {', '.join(available)}, none")
    return tuple(name for name in available if name in names)


def _choose_cases(arguments: argparse.Namespace, device: str) -> list[Case]:
    asked = arguments.suite or ["all" if arguments.full else "grid"]
    suites = [name for name in SUITES if name in asked or "all" in asked]
    for name in ("gradient", "training", "calls", "steps", "filters", "first-steps"):
        if name in suites and not is_installed("torch"):
            if name in asked:
                raise UsageError(f"--suite {name} needs PyTorch: pip install torch")
            suites.remove(name)
    dtypes = arguments.dtype or ()
    size, shapes = arguments.size or DEFAULT_SIZES[device], arguments.shape or ()
    selection = Selection(
        size, arguments.function or (), list(BY_NAME) if "all" in dtypes else dtypes, shapes
    )
    cases = full_run(device, suites, selection) if arguments.full else select(suites, selection)
    names = dict.fromkeys(case.name for case in select(suites, Selection(size)))
    if unknown := [shape for shape in shapes if shape not in names]:
        known = ", ".join(map(shlex.quote, list(names)[:40]))
        raise UsageError(f"--shape: no case is called {unknown[0]!r}; choose from {known}")
    absent = {case.dtype for case in cases if not has_type(device, case.dtype)}
    if named := absent.intersection(dtypes):
        library = "PyTorch, which makes the inputs on a GPU," if device == "cuda" else "ml_dtypes"
        raise UsageError(f"--dtype: the installed {library} has no {', '.join(sorted(named))}")
    cases = [case for case in cases if case.dtype not in absent]
    if not cases:
        raise UsageError(f"no case in {', '.join(suites)} has that function, type and shape")
    return cases


def _new_run(device: str, argv: Sequence[str]) -> Run:
    switches = {name: os.environ.get(name) for name in ("SCANFORGE_CPU", "OMP_NUM_THREADS")}
    prefix = [f"{name}={shlex.quote(value)}" for name, value in switches.items() if value]
    return Run(
        format=results.FORMAT_VERSION,
        command=" ".join([*prefix, "scanforge", shlex.join(argv)]),
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        complete=False,
        device=device,
        hardware=environment.hardware(device),
        versions=environment.versions(),
        records=[],
    )


def _save(outcome: Run, path: Path | None) -> None:
    if path is not None:
        results.save(outcome, path)


def _measure(settings: Settings, cases: Sequence[Case], jobs: int) -> Iterator[tuple[Case, Record]]:
    from tqdm import tqdm

    # A log file keeps every frame of a bar, so it gets few.
    interval = 0.1 if sys.stderr.isatty() else 10
    steps = len(cases) * (2 if jobs > 1 else 1)
    with tqdm(total=steps, unit="step", mininterval=interval, miniters=1, leave=False) as bar:
        if jobs > 1:
            bar.set_description("compiling")
            measurements = workers.measure_in_workers(settings, cases, jobs, bar.update)
        else:
            measurements = workers.measure_here(settings, cases)
        for case, record in measurements:
            for fault in results.our_faults(record):
                bar.write(fault, file=sys.stderr)
            bar.set_description(str(case), refresh=False)
            bar.update()
            yield case, record


def _report(outcome: Run) -> list[str]:
    """Prints the tables, and returns scanforge's own failures."""
    records = outcome["records"]
    print(environment.machine_title(outcome["hardware"]), end="\n\n")
    for table in tables.tables(records):
        print(table.text(), end="\n\n")
    if any(name in PEERS for record in records for name in record["timings"]):
        print(tables.LEGEND, *tables.peer_failures(records), sep="\n", flush=True)
    faults = [fault for record in records for fault in results.our_faults(record)]
    if faults:
        print(f"ERROR: {len(faults)} of scanforge's calls failed:", file=sys.stderr)
        print(*faults, sep="\n", file=sys.stderr)
    return faults
