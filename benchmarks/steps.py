"""Runs an ortrt command, and prints when each worker did what.

python -m benchmarks.steps validate model.onnx
"""

import atexit
import sys
import time

STARTED = time.perf_counter()

from ortrt.cli.main import main  # noqa: E402
from ortrt.worker.supervisor import Worker  # noqa: E402

steps, workers = [], {}


def timed(method):
    def call(worker, *arguments, **keywords):
        began, name = time.perf_counter(), method.__name__
        try:
            return method(worker, *arguments, **keywords)
        finally:
            number = workers.setdefault(worker, len(workers) + 1)
            step = arguments[0] if name == "call" else name.strip("_")
            steps.append((began - STARTED, time.perf_counter() - began, number, step))

    return call


def table():
    print("| at | takes | worker | step |\n|---|---|---|---|", file=sys.stderr)
    for at, takes, worker, step in sorted(steps):
        print(f"| {at:.3f} | {takes:.3f} | {worker} | {step} |", file=sys.stderr)
    print(f"| {time.perf_counter() - STARTED:.3f} | | | exit |", file=sys.stderr)


if __name__ == "__main__":
    for name in ("__init__", "call", "close"):
        setattr(Worker, name, timed(getattr(Worker, name)))
    atexit.register(table)
    main()
