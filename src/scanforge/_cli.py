"""The `scanforge` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from scanforge import __version__
from scanforge._bench import command, environment


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="scanforge", description="Prefix scans on CPU and GPU.")
    parser.add_argument("--version", action="version", version=f"scanforge {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, devices, threads and the cache folder")
    bench = commands.add_parser(
        "bench", help="time scanforge beside every installed peer", description=command.SUMMARY
    )
    command.add_arguments(bench)
    arguments = parser.parse_args(argv)

    if arguments.command == "info":
        for label, value in environment.describe().items():
            print(f"{label:<17}{value}")
        return 0
    try:
        return command.run(arguments, argv)
    except command.UsageError as error:
        bench.error(str(error))
