"""Whether the server is fit to keep jobs, and whether anyone runs them."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Literal

import msgspec
from msgspec.structs import replace

from ..core.humanize import counted, span
from ..storage import stats
from ..storage.client.eviction import evicts_jobs
from ..storage.keys import Keys
from ..storage.plans import Plan
from .context import AdminContext
from .stats import Queue, queues

Level = Literal["ok", "unknown", "warning", "problem"]
_Verdict = tuple[Level, str]

_SLOW_LINK = 0.005
_NEARLY_FULL = 0.8
_UNEVEN = 0.2


class Finding(msgspec.Struct, frozen=True):
    """A "problem" loses jobs or keeps them from running. A "warning" may."""

    topic: str
    level: Level
    text: str


def doctor(site: AdminContext) -> Plan[list[Finding]]:
    """Findings on the server's version, eviction policy, persistence, memory and distance, and on the queues."""
    placement = yield from site.store.topology.placement()
    by_node = {}
    for node, shards in placement.items():
        if shards:
            by_node[node] = yield from _examine(shards[0], site.store.topology.is_cluster)
    found: list[Finding] = []
    for alike in zip(*by_node.values(), strict=True):
        named = [
            replace(each, text=f"{node}: {each.text}")
            for node, each in zip(by_node, alike, strict=True)
        ]
        found += alike[:1] if len(set(alike)) == 1 else named
    if site.store.topology.is_cluster:
        found.append(Finding("shards", *_spread([len(shards) for shards in placement.values()])))
    if any(finding.topic == "version" and finding.level == "problem" for finding in found):
        return found  # It could not run the scripts that read the queues.
    return [*found, Finding("queues", *_served((yield from queues(site))))]


def _examine(keys: Keys, is_cluster: bool) -> Plan[list[Finding]]:
    facts = yield from stats.server_facts(keys)
    findings = []
    for topic, judge in (_CLUSTER_JUDGES if is_cluster else _JUDGES).items():
        try:
            findings.append(Finding(topic, *judge(facts)))
        except (KeyError, ValueError):
            findings.append(
                Finding(
                    topic, "unknown", "The server will not say. Look it up where it is managed."
                )
            )
    trips = []
    for _ in range(5):
        started = perf_counter()
        yield from stats.now(keys)
        trips.append(perf_counter() - started)
    if (trip := sorted(trips)[len(trips) // 2]) > _SLOW_LINK:
        text = f"{span(trip)}, which every enqueue waits for. Move closer to the server, or enqueue in bulk."
        return [*findings, Finding("round trip", "warning", text)]
    return [*findings, Finding("round trip", "ok", f"{span(trip)}.")]


def _version(facts: Mapping[str, str]) -> _Verdict:
    name = (
        f"Valkey {facts['valkey_version']}"
        if "valkey_version" in facts
        else f"Redis {facts['redis_version']}"
    )
    if int(facts["redis_version"].partition(".")[0]) < 7:
        return "problem", f"{name} is too old. Upgrade to Redis 7.0 or later, or Valkey."
    return "ok", f"{name}."


def _eviction(facts: Mapping[str, str]) -> _Verdict:
    if (policy := facts["maxmemory_policy"]) == "noeviction":
        return "ok", "maxmemory-policy is noeviction."
    if evicts_jobs(policy):
        harm = "so a full server deletes jobs, and producers and workers refuse it by default"
        return "problem", f"maxmemory-policy is {policy}, {harm}. Set it to noeviction."
    return "ok", f"maxmemory-policy is {policy}: a full server keeps jobs, but drops results early."


def _persistence(facts: Mapping[str, str]) -> _Verdict:
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        return "problem", "The server's last write to disk failed. See its log, and check the disk."
    if facts["aof_enabled"] == "1":
        return "ok", "The append-only file is on."
    loses = "every job" if facts.get("save") == "" else "the jobs since the last snapshot"
    return (
        "warning",
        f"The append-only file is off, so a crash of the server loses {loses}. Set appendonly to yes.",
    )


def _memory(facts: Mapping[str, str]) -> _Verdict:
    used, limit = int(facts["used_memory"]), int(facts["maxmemory"])
    text = f"{used / 2**20:,.0f} MB in use, " + (
        f"of {limit / 2**20:,.0f} MB." if limit else "with no limit set."
    )
    if limit and used > limit * _NEARLY_FULL:
        return (
            "warning",
            f"{text} A full server refuses new jobs: raise maxmemory, or delete dead jobs.",
        )
    return "ok", text


def _coverage(facts: Mapping[str, str]) -> _Verdict:
    if facts["cluster-require-full-coverage"] == "no":
        return "ok", "cluster-require-full-coverage is no."
    return (
        "warning",
        "cluster-require-full-coverage is yes, so one lost node stops all the others. Set it to no.",
    )


def _spread(counts: list[int]) -> _Verdict:
    text = f"{sum(counts)} shards on {counted(len(counts), 'node')}"
    if max(abs(count * len(counts) / sum(counts) - 1) for count in counts) <= _UNEVEN:
        return "ok", f"{text}."
    cure = "Give the nodes equal ranges of slots, or add shards with: sidework shards COUNT."
    return (
        "warning",
        f"{text}, from {min(counts)} to {max(counts)} each, so the load is uneven. {cure}",
    )


def _served(found: list[Queue]) -> _Verdict:
    def named(chosen: list[Queue]) -> str:
        more = f" and {len(chosen) - 10} more" * (len(chosen) > 10)
        return (
            ", ".join(f"{queue.name} ({counted(queue.size, 'job')})" for queue in chosen[:10])
            + more
        )

    if unserved := [queue for queue in found if queue.size and not queue.workers]:
        return (
            "problem",
            f"No worker serves {named(unserved)}. Start one: sidework run MODULE:APP -q NAME.",
        )
    if paused := [queue for queue in found if queue.paused]:
        return "warning", f"Paused: {named(paused)}."
    return "ok", "Every queue that holds jobs has a worker."


_JUDGES: dict[str, Callable[[Mapping[str, str]], _Verdict]] = {
    "version": _version,
    "eviction": _eviction,
    "persistence": _persistence,
    "memory": _memory,
}
_CLUSTER_JUDGES = {**_JUDGES, "coverage": _coverage}
