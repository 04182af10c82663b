"""How long the dashboard's pages take on a very large installation."""

import html
import json
import re
import time
from urllib.request import ProxyHandler, build_opener

from benchmarks.bench import Bench, server_cpu_seconds
from benchmarks.measures.admin import add_failed_jobs
from benchmarks.processes import on_worker_core
from benchmarks.table import Table
from benchmarks.units import CPU_MS, ELAPSED_MS
from sidework.admin import Admin
from sidework.storage import metrics
from sidework.storage.keys import Keys
from sidework.web.server import DashboardServer

PROCESSES, SLOTS, NAMES = 500, 10, 20
PATHS = [
    "",
    "queues",
    "busy",
    "queued",
    "scheduled",
    "retries",
    "dead",
    "dead?q=no+such+text",
    "errors",
    "batches",
    "periodic",
    "limits",
    "performance",
    "performance?last=7d",
    "metrics",
]


def pages(bench: Bench) -> None:
    """The dashboard, with a million jobs in each set and in a queue, and 500 busy processes"""
    count = 100_000 if bench.quick else 1_000_000
    print(f"  {count:,} jobs in each, and a week of metrics for {NAMES} kinds of job.")
    print("  Times are for the whole request.")
    bench.redis.flushall()
    for key in ("queue:default", "schedule", "retry", "dead"):
        add_failed_jobs(bench, key, count)
    _add_metrics(bench)
    _add_processes(bench)
    try:
        with on_worker_core():
            table = _time_pages(bench)
    finally:
        bench.redis.flushall()
    table.show()
    for label in table.rows:
        table.check(label, ELAPSED_MS, "<=", 150)


def _time_pages(bench: Bench) -> Table:
    """Serve the dashboard from this process, and time a request for each page."""
    table = Table()
    opener = build_opener(ProxyHandler({}))
    server = DashboardServer(Admin(bench.url()), "127.0.0.1", 0)

    def get(path: str) -> str:
        with opener.open(server.url + path) as response:
            return response.read().decode()

    with server.in_background():
        paths = {f"/{path}": path for path in PATHS}
        for path in ("queued", "dead", "busy"):
            job_links = re.findall(r'href="/(job\?[^"]*)', get(path))
            paths[f"a job from /{path}"] = html.unescape(job_links[-1])
        for _ in bench.each_round(5):
            for label, path in paths.items():
                cpu_before = _cpu_seconds(bench)
                started = time.perf_counter()
                get(path)
                elapsed = time.perf_counter() - started
                cpu = _cpu_seconds(bench) - cpu_before
                table.add(label, {ELAPSED_MS: elapsed * 1000, CPU_MS: cpu * 1000})
    return table


def _cpu_seconds(bench: Bench) -> float:
    """Return the CPU time of the dashboard plus Redis, which other load hardly affects."""
    return server_cpu_seconds(bench.redis) + time.process_time()


def _add_processes(bench: Bench) -> None:
    """Store the heartbeats of many workers, each with every slot busy."""
    now = time.time()
    pipe = bench.redis.pipeline(transaction=False)
    for n in range(PROCESSES):
        identity = f"host{n:03}:1:{n:012x}"
        info = {
            "hostname": f"host{n:03}",
            "pid": 1,
            "started_at": now,
            "queues": ["default"],
            "version": "sidework",
        }
        pipe.sadd("processes", identity).zadd(Keys()("workers"), {identity: now})
        pipe.hset(
            identity,
            mapping={"info": json.dumps(info), "beat": now, "busy": SLOTS, "concurrency": SLOTS},
        )
        for slot in range(SLOTS):
            job = json.dumps(
                {"jid": f"f{n * SLOTS + slot:023x}", "class": "shop.charge", "args": [slot]}
            )
            work = {"queue": "default", "payload": job, "run_at": now - n}
            pipe.hset(f"{identity}:work", slot, json.dumps(work))
            pipe.hset(Keys()("worker", identity), slot, job)
    pipe.execute()


def _add_metrics(bench: Bench) -> None:
    """Store metrics for each minute of the last hour, and each hour of the last week."""
    tally = metrics.Tally(failed=1, seconds=9.0)
    tally.buckets.update(range(2, 10))
    tallies = {f"shop.job{n}": tally for n in range(NAMES)}
    for back in (*range(0, 3600, 60), *range(3600, 7 * 86400, 3600)):
        pipe = bench.redis.pipeline(transaction=False)
        for words in metrics.record(Keys(), time.time() - back, tallies):
            pipe.execute_command(*words)
        pipe.execute()
