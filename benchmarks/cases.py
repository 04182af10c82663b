"""The cases of the `wide` measure. The harness and the adapters both read them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """One kind of load."""

    # "run" empties a full queue. "enqueue", "aenqueue" and "enqueue_all" fill one.
    # "trickle" and "flood" enqueue while a worker runs.
    action: str = "run"
    jobs: tuple[str, ...] = ("take",)  # Functions of adapters/wide.py, enqueued in turn.
    argument: str | int = "number"  # A kind of argument, or the length of a string.
    slots: int = 0  # With 0, each system uses its fastest setting.
    # Limits the peers' prefetch, or they would fetch every job before the timing starts.
    low_prefetch: bool = False
    queues: int = 1
    delay: float = 0
    middleware: bool = False
    cluster: bool = False
    needs_async: bool = False
    peers: bool = True
    min_share: float = 0  # The target, as a share of sidework's rate in the plain case.

    # The remaining fields only decide how many jobs a run has.
    slowdown: float = 1  # A job is expected to take this many times as long as a no-op,
    extra_seconds: float = 0  # plus this long.
    scale: int = 1  # Multiplies the length of the run.
    sidework_jobs: int = 0  # A fixed number of jobs for sidework.


SIZES = {"10B": 10, "1KB": 1_000, "100KB": 100_000, "1MB": 1_000_000}
KINDS = ("keywords", "dataclass", "pydantic")

CASES = {
    "plain": Case(),
    **{
        name: Case(argument=size, extra_seconds=size * 3e-9, low_prefetch=size > 1000)
        for name, size in SIZES.items()
    },
    **{kind: Case(jobs=(f"take_{kind}",), argument=kind, extra_seconds=1e-5) for kind in KINDS},
    "rows": Case(jobs=("take_rows",), argument="rows", extra_seconds=6e-4, low_prefetch=True),
    "keyword-100KB": Case(argument="keyword-100KB", extra_seconds=3e-4, low_prefetch=True),
    "1ms": Case(jobs=("wait_1ms",), slots=100, extra_seconds=2e-5),
    "100ms": Case(jobs=("wait_100ms",), slots=100, extra_seconds=1e-3, scale=2),
    "durations": Case(
        jobs=("wait_100ms", *("take", "take", "wait_1ms") * 33),
        slots=100,
        extra_seconds=3e-5,
        scale=5,
    ),
    "sync-async": Case(jobs=("take", "atake"), needs_async=True, slowdown=4),
    "cpu-bound": Case(jobs=("compute",), extra_seconds=1e-3),
    "200-queues": Case(queues=200, slowdown=2),
    **{f"c{slots}": Case(slots=slots, slowdown=3) for slots in (1, 100, 1000, 5000)},
    "c5000-100ms": Case(
        jobs=("await_100ms",), slots=5000, needs_async=True, extra_seconds=2e-5, scale=3
    ),
    "trickle": Case("trickle", jobs=("stamp",), extra_seconds=5e-3),
    "flood": Case("flood", slowdown=3),
    "storm": Case(jobs=("fail",), slowdown=3, extra_seconds=5e-5),
    "due": Case(delay=0.2, slowdown=2, sidework_jobs=1_000_000, min_share=1 / 3),
    "middleware": Case(middleware=True, min_share=0.6),
    "cluster": Case(cluster=True, peers=False, min_share=0.5),
    "tenfold": Case(scale=10, peers=False, min_share=0.9),
    **{
        f"enqueue-{name}": Case("enqueue", argument=size, extra_seconds=1e-4 + size * 8e-9)
        for name, size in SIZES.items()
    },
    **{
        f"enqueue-{kind}": Case("enqueue", (f"take_{kind}",), kind, extra_seconds=1e-4)
        for kind in KINDS
    },
    "enqueue-rows": Case("enqueue", ("take_rows",), "rows", extra_seconds=1e-3),
    "aenqueue": Case("aenqueue", needs_async=True, extra_seconds=1e-4),
    "enqueue_all": Case("enqueue_all", slowdown=2),
}
