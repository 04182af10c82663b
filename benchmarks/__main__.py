"""Run sidework and its peers side by side, and check the figures against sidework's targets."""

import argparse
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks import chart, environments
from benchmarks.bench import Bench
from benchmarks.cases import CASES
from benchmarks.measures import MEASURES, SINGLE_CHECKOUT
from benchmarks.processes import CORES, SERVER_CORE, Failed, pin_to_core
from benchmarks.systems import PEERS, SIDEKIQ, SIDEWORK
from sidework.devserver.server import LocalServer


def title(measure: str) -> str:
    """Return the first line of a measure's docstring."""
    return MEASURES[measure].__doc__.splitlines()[0]


def parse_options() -> argparse.Namespace:
    names = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {name:<10}{title(name)}" for name in MEASURES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="measure", help="default: all")
    parser.add_argument(
        "--peers", nargs="*", choices=names, default=names, help="with none, sidework alone"
    )
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="default: 3, and 1 for the slow measures"
    )
    parser.add_argument("--quick", action="store_true", help="one round of short runs")
    parser.add_argument(
        "--python", help="for every Python system; default: any installed 3.12 or later"
    )
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=CASES,
        default=list(CASES),
        metavar="CASE",
        help="of wide: %(choices)s",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the no-op rates of sync and async as SVG"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="PATH",
        help="compare with sidework from another checkout, in place of the peers",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"no measure is called {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.chart and options.measures and not {"sync", "async"} & set(options.measures):
        parser.error("--chart draws the figures of sync and async, so name one of those measures")
    if options.against:
        check_against(parser, options)
        options.against = options.against.resolve()
        options.peers = []
        options.measures = options.measures or [
            name for name in MEASURES if name not in SINGLE_CHECKOUT
        ]
    return options


def check_against(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Exit with a usage error if --against does not fit the other options."""
    if not (options.against / "src" / "sidework").is_dir():
        parser.error(f"--against needs a checkout of sidework, and {options.against} is not one")
    if options.chart:
        parser.error("--chart draws the peers, which --against leaves out")
    if unsupported := [name for name in options.measures if name in SINGLE_CHECKOUT]:
        parser.error(f"--against cannot run {unsupported[0]}; run it in each checkout instead")


def print_setup(bench: Bench) -> None:
    """Print the platform and the versions that are being measured."""
    info = bench.redis.info("server")
    valkey = info.get("valkey_version")
    python = bench.bin_folder(SIDEWORK) / "python"
    programs = [python, *(["sidekiq"] if SIDEKIQ in bench.peers else [])]
    parts = [
        f"{platform.system()} {platform.machine()}",
        "server and worker on a core each" if len(CORES) > 1 else "not pinned to cores",
        f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}",
        *(
            subprocess.check_output([program, "--version"], text=True).strip()
            for program in programs
        ),
        *(peer.requirements[0].replace("==", " ") for peer in bench.python_peers),
    ]
    print(", ".join(parts) + ".\nFigures are medians of interleaved rounds, with their range.")
    if bench.other_checkout:
        print(f"This checkout is {environments.ROOT}, and the other is {bench.other_checkout}.")


def main() -> int:
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    # TERM raises KeyboardInterrupt, so that the `with` blocks kill their workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    peers = [peer for peer in PEERS if peer.name in options.peers]
    if SIDEKIQ in peers and not shutil.which("sidekiq"):
        print("Sidekiq is not installed (on Debian: apt install ruby-sidekiq), so it is left out.")
        peers.remove(SIDEKIQ)
    pin_to_core(SERVER_CORE)  # the server inherits it
    with LocalServer() as server:
        python = options.python or environments.find_python()
        bench = Bench(
            server.port,
            python,
            peers,
            options.rounds,
            options.quick,
            options.cases,
            options.against,
        )
        print_setup(bench)
        for name in options.measures or MEASURES:
            print(f"\n{name}: {title(name)}")
            try:
                MEASURES[name](bench)
            except Failed as error:
                bench.fail(error)
    if options.chart and bench.no_op_rates:
        options.chart.write_text(chart.draw(bench.no_op_rates))
    return int(bench.failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
