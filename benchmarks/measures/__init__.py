"""The measures by name. The first line of each one's docstring is its title."""

from benchmarks.measures import (
    admin,
    cli,
    coordination,
    dashboard,
    django_tasks,
    enqueueing,
    long_jobs,
    recovery,
    resources,
    scaling,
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
    "django": django_tasks.drain_rate,
    "ties": coordination.ties,
    "scale": coordination.scale,
    "admin": admin.admin_calls,
    "dashboard": dashboard.pages,
    "cli": cli.commands,
    "cursors": long_jobs.cursors,
    "steps": long_jobs.steps,
    "results": long_jobs.results,
    "kept": long_jobs.kept,
    "wide": wide.wide,
    "nodes": scaling.per_job,
    "fleet": scaling.idle_fleet,
}

# The measures that --against cannot run. They use sidework inside the benchmark's own process, or
# keep their workers running from one figure to the next.
SINGLE_CHECKOUT = {
    "memory",
    "recovery",
    "admin",
    "dashboard",
    "cursors",
    "steps",
    "results",
    "nodes",
    "fleet",
}
