"""The `strideway` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._errors import printable

MISUSE = 2

_CHECK_NOTES = """\
verdicts:
  pass    the rule is kept
  copy    the values are right, in other memory; no failure
  refuse  a clean error, or a feature that is declined; no failure
  wrong   other values, or a requirement is broken
  crash   the process died or hung
  skip    the check does not apply

exit status: 0 if nothing is wrong or crashes, 1 if something does, 2 for misuse

examples:
  strideway check torch
  strideway check warp --repro byte-offset > report.py
  strideway check --consumer mylib:from_dlpack --producer mylib:asarray
"""


def _add_check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("framework", nargs="?", metavar="NAME", help="a known framework, such as torch or jax")
    add(
        "--consumer",
        metavar="MODULE:FUNCTION",
        help="takes an object with __dlpack__, and returns your tensor",
    )
    add(
        "--producer",
        metavar="MODULE:FUNCTION",
        help="takes a NumPy array, and returns your tensor of the same values",
    )
    add("--only", metavar="ID[,ID...]", action="append", help="run these checks alone")
    add("--all", action="store_true", help="show every check, and not only those that fail")
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        help="after which a check has hung (default: 20)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the results as JSON")
    add("--repro", metavar="ID", help="print one check as a standalone script, for a bug report")
    add("--list", action="store_true", help="print each check's rule, and run nothing")


def _add_check_gpu(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        metavar="FILE",
        default="gpu-report.txt",
        help="gets each result as it comes (default: %(default)s)",
    )
    add("--only", metavar="NAME", action="append", default=[], help="use these frameworks alone")
    add("--seconds", type=float, default=360, help="the time limit (default: %(default)s)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="strideway", description="Tests DLPack implementations, and reports on this machine."
    )
    parser.add_argument("--version", action="version", version=f"strideway {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_check(
        commands.add_parser(
            "check",
            help="test a DLPack implementation against the specification",
            description="Tests a DLPack implementation against the specification.",
            epilog=_CHECK_NOTES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
    )
    doctor = commands.add_parser(
        "doctor",
        help="show the installed frameworks, their faults, and what shares with what",
        description="Shows the installed frameworks, their faults, and what shares with what.",
    )
    doctor.add_argument("--all", action="store_true", help="also show everything that works")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    _add_check_gpu(
        commands.add_parser(
            "check-gpu",
            help="test and time Strideway on this machine's NVIDIA GPU",
            description="Tests and times Strideway on the GPU, between the installed frameworks.",
            epilog="exit status: 1 if a check or a framework fails, or if nothing could be checked",
        )
    )
    return parser


def _run(options: argparse.Namespace) -> int:
    try:
        # Imported here, so that --help is quick, and so that a broken NumPy is no traceback.
        if options.command == "doctor":
            from .doctor import doctor

            return doctor(as_json=options.json, shows_all=options.all)
        if options.command == "check-gpu":
            from .gpu.report import check_gpu

            return check_gpu(options.output, options.only, options.seconds)
        from .check import check

        return check(options)
    except (ValueError, ImportError) as error:
        print(f"strideway {options.command}: error: {printable(str(error))}", file=sys.stderr)
        return MISUSE


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a framework's message may hold any character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(_parser().parse_args(arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
