"""Runs jobs on several hosts while breaking processes, connections and Redis, then audits them."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import namespaces, sabotage
from tests.chaos.servers import TOPOLOGIES
from tests.chaos.trial import Trial


def parse(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add(
        "--seed",
        type=int,
        default=1,
        help="fixes the jobs and the order of the faults, though not their timing",
    )
    add("--jobs", type=int, default=1_000_000)
    add("--rate", type=int, help="jobs a second: 4000, or in a soak 500")
    add("--topology", choices=TOPOLOGIES, default="single")
    add(
        "--soak",
        type=float,
        default=0,
        metavar="MINUTES",
        help="run so long, and check that nothing grows",
    )
    add(
        "--only",
        nargs="+",
        metavar="FAULT",
        help="functions of faults.py or methods of servers.py: kill_worker",
    )
    add(
        "--no-limits",
        action="store_true",
        help="leave limits out, so that large jobs are claimed unread",
    )
    add("--sabotage", choices=sabotage.KINDS, help="break the worker, to see the audit fail")
    add(
        "--namespaces", action="store_true", help="instead, cut off one host in a network namespace"
    )
    options = parser.parse_args(argv)
    options.rate = options.rate or (500 if options.soak else 4000)
    options.jobs = round(options.soak * 60 * options.rate) or options.jobs
    return options


def show(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"{count:>12,}  {name}")


def main():
    options, started = parse(), time.monotonic()
    if options.namespaces:
        namespaces.enter()
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # So that the servers and workers are ended.
    directory = Path(tempfile.mkdtemp(prefix="sidework-chaos-"))
    print(
        f"Topology: {options.topology}. Seed: {options.seed}. Records and logs: {directory}",
        flush=True,
    )
    if options.namespaces:
        took = namespaces.cut_one_off(options.topology, directory)
        verdict = f"its jobs started elsewhere after {took:.0f} s"
        verdict += ", and its late acknowledgements changed nothing"
    else:
        run_trial(options, directory)
        verdict = "0 lost, 0 repeats unexplained, 0 keys left over"
    print(f"\nPassed in {time.monotonic() - started:.0f} s: {verdict}.")
    shutil.rmtree(directory)


def run_trial(options, directory):
    trial = Trial(options, directory)
    try:
        audit = trial.run()
    finally:
        (directory / "faults.txt").write_text(
            "".join(f"{fault}\n" for fault in trial.history.faults)
        )

    show("Faults", Counter(fault.name for fault in trial.history.faults))
    show("Checked", audit.checked + Counter({"considered poison, and retried": trial.poisoned}))
    show(
        "Repeats, by the fault behind them",
        {": ".join(cause): count for cause, count in audit.excused.items()},
    )
    for line, _ in trial.trends:
        print(f"{'':14}{line}")
    for problem, cases in audit.problems.items():
        print(f"\nFAILED: {problem}, {len(cases):,} in all")
        for evidence in cases[:3]:
            print(*(f"    {each}"[:600] for each in evidence[:6]), sep="\n", end="\n\n")
    if audit.problems:
        sys.exit(f"The records, the logs and the faults are kept in {directory}")


if __name__ == "__main__":
    main()
