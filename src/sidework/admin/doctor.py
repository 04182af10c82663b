"""Checks that Redis is configured to keep jobs safe, and that every queue has a worker."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Literal

import msgspec
from msgspec.structs import replace

from ..core.humanize import counted, format_duration
from ..storage import stats
from ..storage.client.eviction import evicts_jobs
from ..storage.keys import Keys
from ..storage.plans import Plan
from .context import AdminContext
from .stats import Queue, queues

Level = Literal["ok", "unknown", "warning", "problem"]
_Result = tuple[Level, str]

_SLOW_ROUND_TRIP = 0.005  # Seconds.
_NEARLY_FULL = 0.8  # The share of maxmemory.
_MAX_IMBALANCE = 0.2  # How far a node's number of shards may be from the mean.
_MAX_QUEUES_NAMED = 10
_UNREPORTED = "The server does not report this. Check it in your provider's settings."


class Finding(msgspec.Struct, frozen=True):
    """The result of one of the checks of `admin.doctor()`."""

    topic: str
    level: Level
    """A "problem" loses jobs or stops them from running, and a "warning" may do so. The other
    levels are "ok", and "unknown" if the server does not report the setting."""
    text: str


def doctor(context: AdminContext) -> Plan[list[Finding]]:
    """Check Redis and the queues, and return the findings.

    It checks the server's version, eviction policy, persistence, memory and round-trip time, and
    looks for queues that are paused or have no worker. On a Cluster, it checks every node that has
    a shard, and how evenly the shards are spread.
    """
    topology = context.store.topology
    placement = yield from topology.placement()
    by_node = {}
    for node, shards in placement.items():
        if shards:
            by_node[node] = yield from _check_server(shards[0], topology.is_cluster)

    findings: list[Finding] = []
    for same_topic in zip(*by_node.values(), strict=True):
        if len(set(same_topic)) == 1:  # All nodes agree.
            findings.append(same_topic[0])
        else:
            for node, finding in zip(by_node, same_topic, strict=True):
                findings.append(replace(finding, text=f"{node}: {finding.text}"))
    if topology.is_cluster:
        counts = [len(shards) for shards in placement.values()]
        findings.append(Finding("shards", *_shard_balance(counts)))
    if any(finding.topic == "version" and finding.level == "problem" for finding in findings):
        return findings  # This server cannot run the scripts that read the queues.
    all_queues = yield from queues(context)
    return [*findings, Finding("queues", *_queue_workers(all_queues))]


def _check_server(keys: Keys, is_cluster: bool) -> Plan[list[Finding]]:
    facts = yield from stats.server_facts(keys)
    checks = _CLUSTER_CHECKS if is_cluster else _CHECKS
    findings = []
    for topic, check in checks.items():
        try:
            findings.append(Finding(topic, *check(facts)))
        except (KeyError, ValueError):
            findings.append(Finding(topic, "unknown", _UNREPORTED))
    round_trip = yield from _round_trip(keys)
    return [*findings, Finding("round trip", *round_trip)]


def _round_trip(keys: Keys) -> Plan[_Result]:
    times = []
    for _ in range(5):
        started = perf_counter()
        yield from stats.now(keys)
        times.append(perf_counter() - started)
    median = sorted(times)[len(times) // 2]
    if median > _SLOW_ROUND_TRIP:
        hint = "Move closer to the server, or enqueue in bulk."
        return "warning", f"{format_duration(median)}, which every enqueue waits for. {hint}"
    return "ok", f"{format_duration(median)}."


def _version(facts: Mapping[str, str]) -> _Result:
    if "valkey_version" in facts:
        name = f"Valkey {facts['valkey_version']}"
    else:
        name = f"Redis {facts['redis_version']}"
    if int(facts["redis_version"].partition(".")[0]) < 7:
        return "problem", f"{name} is too old. Upgrade to Redis 7.0 or later, or Valkey."
    return "ok", f"{name}."


def _eviction(facts: Mapping[str, str]) -> _Result:
    policy = facts["maxmemory_policy"]
    if policy == "noeviction":
        return "ok", "maxmemory-policy is noeviction."
    if evicts_jobs(policy):
        harm = "so a full server deletes jobs, and producers and workers refuse it by default"
        return "problem", f"maxmemory-policy is {policy}, {harm}. Set it to noeviction."
    return "ok", f"maxmemory-policy is {policy}: a full server keeps jobs, but drops results early."


def _persistence(facts: Mapping[str, str]) -> _Result:
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        return "problem", "The server's last write to disk failed. See its log, and check the disk."
    if facts["aof_enabled"] == "1":
        return "ok", "The append-only file is on."
    lost = "every job" if facts.get("save") == "" else "the jobs since the last snapshot"
    text = f"The append-only file is off, so a crash of the server loses {lost}."
    return "warning", f"{text} Set appendonly to yes."


def _memory(facts: Mapping[str, str]) -> _Result:
    used, limit = int(facts["used_memory"]), int(facts["maxmemory"])
    in_use = f"{used / 2**20:,.0f} MB in use"
    if not limit:
        return "ok", f"{in_use}, with no limit set."
    text = f"{in_use}, of {limit / 2**20:,.0f} MB."
    if used > limit * _NEARLY_FULL:
        hint = "A full server refuses new jobs: raise maxmemory, or delete dead jobs."
        return "warning", f"{text} {hint}"
    return "ok", text


def _coverage(facts: Mapping[str, str]) -> _Result:
    if facts["cluster-require-full-coverage"] == "no":
        return "ok", "cluster-require-full-coverage is no."
    text = "cluster-require-full-coverage is yes, so one lost node stops all the others."
    return "warning", f"{text} Set it to no."


def _shard_balance(counts: list[int]) -> _Result:
    text = f"{sum(counts)} shards on {counted(len(counts), 'node')}"
    imbalance = max(abs(count * len(counts) / sum(counts) - 1) for count in counts)
    if imbalance <= _MAX_IMBALANCE:
        return "ok", f"{text}."
    text += f", from {min(counts)} to {max(counts)} each, so the load is uneven."
    hint = "Assign the nodes equal ranges of slots, or add shards with: sidework shards COUNT."
    return "warning", f"{text} {hint}"


def _queue_workers(all_queues: list[Queue]) -> _Result:
    if unserved := [queue for queue in all_queues if queue.size and not queue.workers]:
        hint = "Start one: sidework run MODULE:APP -q NAME."
        return "problem", f"No worker serves {_list_queues(unserved)}. {hint}"
    if paused := [queue for queue in all_queues if queue.paused]:
        return "warning", f"Paused: {_list_queues(paused)}."
    return "ok", "Every queue that holds jobs has a worker."


def _list_queues(chosen: list[Queue]) -> str:
    named = chosen[:_MAX_QUEUES_NAMED]
    text = ", ".join(f"{queue.name} ({counted(queue.size, 'job')})" for queue in named)
    if len(chosen) > len(named):
        text += f" and {len(chosen) - len(named)} more"
    return text


_CHECKS: dict[str, Callable[[Mapping[str, str]], _Result]] = {
    "version": _version,
    "eviction": _eviction,
    "persistence": _persistence,
    "memory": _memory,
}
_CLUSTER_CHECKS = {**_CHECKS, "coverage": _coverage}
