"""Every measurement has a process of its own, so that its memory and allocator settings are its own too."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from . import ROOT


@dataclass
class Measured:
    seconds: float
    """Of the whole process."""
    megabytes: float
    result: dict


def measure(*arguments):
    """Run `python ARGUMENTS`, whose last line of output is JSON."""
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=ROOT)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measured(seconds, megabytes, json.loads(output.splitlines()[-1]))


def command(*arguments):
    """A `vlg` command, from the interpreter's start to its exit."""
    return measure("-c", "from vlg.cli import main; main()", *arguments, "--json")


def call(function, *arguments):
    """`module.function(*arguments)` of this package."""
    module = function.partition(".")[0]
    plain = [str(argument) if isinstance(argument, os.PathLike) else argument for argument in arguments]
    return measure("-c", f"import json; from benchmarks import {module}; print(json.dumps({function}(*{plain!r})))")


def precisions(device="cpu"):
    """bfloat16 is timed only where it is native."""
    return ["fp32", "bf16"] if call("models.native_bfloat16", device).result else ["fp32"]


def table(title, *columns):
    """Print a Markdown table's heading, and return the function that prints its rows."""

    def row(*cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row


def rate(per_second):
    return f"{per_second:,.{2 if per_second < 10 else 1 if per_second < 100 else 0}f}"
