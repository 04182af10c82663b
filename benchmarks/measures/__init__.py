"""The measures by name. The first line of each one's docstring is its title."""

from benchmarks.measures import (
    admin,
    coordination,
    enqueueing,
    long_jobs,
    recovery,
    resources,
    throughput,
    timing,
    wide,
)

MEASURES = {
    "sync": throughput.sync_jobs,
    "async": throughput.async_jobs,
    "distant": throughput.distant,
    "logging": throughput.logging,
    "io": throughput.io,
    "enqueue": enqueueing.single,
    "aenqueue": enqueueing.concurrent,
    "bulk": enqueueing.bulk,
    "latency": timing.latency,
    "delayed": timing.delayed,
    "idle": resources.idle,
    "boot": resources.boot,
    "memory": resources.memory,
    "recovery": recovery.recovery,
    "ties": coordination.ties,
    "scale": coordination.scale,
    "admin": admin.operating,
    "help": admin.help_text,
    "cursors": long_jobs.cursors,
    "steps": long_jobs.steps,
    "results": long_jobs.results,
    "kept": long_jobs.kept,
    "wide": wide.wide,
}
