"""How long admin calls take on a large set, and how long they block Redis."""

import resource
import time
from collections.abc import Callable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.processes import Failed, on_worker_core
from benchmarks.table import Table
from benchmarks.units import ELAPSED_MS, RATE, RSS_GROWTH
from sidework.admin import Admin, Outcome
from sidework.storage.keys import Keys
from sidework.storage.stats import publish_parameters

LONGEST_CALL = "ms longest call"

# Adds failed jobs of about 450 bytes. One in ten is a shop.refund, and the rest are shop.charge.
ADD_FAILED_JOBS = """
local trace, payloads = string.rep("e", 160), {}
for n = ARGV[1], ARGV[2] do
  payloads[#payloads + 1] = string.format(
    '{"jid":"%024x","queue":"default","enqueued_at":1798880383.5,'
    .. '"class":"%s","retry":true,"created_at":1798880383.5,"args":[%d,"text"],'
    .. '"error_class":"TimeoutError","error_message":"no answer for order %d",'
    .. '"error_backtrace":"%s","retry_count":25,"failed_at":1798880383.5}',
    n, n % 10 == 0 and "shop.refund" or "shop.charge", n, n, trace)
  if KEYS[1] ~= "queue:default" then
    redis.call("ZADD", KEYS[1], 1.7e9 + n / 1000, payloads[#payloads])
  end
end
if KEYS[1] ~= "queue:default" then return end
redis.call("LPUSH", KEYS[1], unpack(payloads))
redis.call("SADD", "queues", "default")
"""


def admin_calls(bench: Bench) -> None:
    """The admin API on a million jobs in one set or queue"""
    count = 100_000 if bench.quick else 1_000_000
    tenth = count // 10
    print(f"  {count:,} jobs. A rate counts the jobs that were examined.")
    admin = Admin(bench.url())
    table = Table()
    dead, queued = admin.jobs("dead"), admin.jobs("queued")
    bench.redis.config_set("slowlog-log-slower-than", 1000)
    bench.redis.config_set("slowlog-max-len", 100_000)

    def time_call(label: str, call: Callable[[], object], jobs: int = 0, skipped: int = 0) -> None:
        """Time a call. A bulk call handles `jobs` jobs, and examines `skipped` more."""
        bench.redis.slowlog_reset()
        memory_before = _peak_megabytes()
        started = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
        growth = _peak_megabytes() - memory_before
        if isinstance(result, Outcome) and result.moved != jobs:
            raise Failed(f"{label} moved {result.moved:,} of {jobs:,} jobs")
        if jobs:
            table.add(label, {RATE: (jobs + skipped) / seconds, RSS_GROWTH: growth})
        else:
            table.add(label, {ELAPSED_MS: seconds * 1000})
        microseconds = [entry["duration"] for entry in bench.redis.slowlog_get(100_000)]
        table.add(label, {LONGEST_CALL: max(microseconds, default=0) / 1000})

    with on_worker_core():
        for _ in bench.each_round(1):
            _reset_with_jobs(bench, "dead", count)
            time_call("stats", admin.stats)
            time_call("first page, dead", dead.page)
            time_call("first page, a search", admin.jobs("dead", text="no such text").page)
            time_call("errors", dead.errors, count)
            time_call("search all dead", admin.jobs("dead", text="no such text").count, count)
            _publish_parameter_names(bench, "order", "token")
            time_call(
                "the same, with secrets", admin.jobs("dead", text="no such text").count, count
            )
            time_call("retry all dead", dead.retry, count)
            time_call("first page, queued", queued.page)
            time_call("kill all queued", queued.kill, count)
            time_call("delete all dead", dead.delete, count)
            _reset_with_jobs(bench, "queue:default", count)
            refunds = admin.jobs("queued", name="shop.refund")
            time_call("delete a tenth, queued", refunds.delete, jobs=tenth, skipped=count - tenth)
            time_call("clear a queue", partial(admin.clear, "default"), count - tenth)
    table.show()
    quick = [label for label, row in table.rows.items() if ELAPSED_MS in row]
    bulk = [label for label, row in table.rows.items() if RATE in row]
    for label in quick:
        table.check(label, ELAPSED_MS, "<=", 100)
    for label in bulk:
        table.check(label, RATE, ">=", 50_000)
        table.check(label, RSS_GROWTH, "<=", 10)
    for label in quick + bulk:
        table.check(label, LONGEST_CALL, "<=", 20, pick=max)


def _reset_with_jobs(bench: Bench, key: str, count: int) -> None:
    bench.redis.flushall()
    add_failed_jobs(bench, key, count)


def _publish_parameter_names(bench: Bench, *names: str) -> None:
    """Store the jobs' parameter names, as a worker does. They decide what is masked."""
    for words in publish_parameters(Keys(), dict.fromkeys(("shop.charge", "shop.refund"), names)):
        bench.redis.execute_command(*words)


def add_failed_jobs(bench: Bench, key: str, count: int) -> None:
    """Add `count` failed jobs to a sorted set, or to `queue:default`."""
    _publish_parameter_names(bench, "order", "note")
    for first in range(0, count, 5000):
        bench.redis.eval(ADD_FAILED_JOBS, 1, key, first, min(first + 5000, count) - 1)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
