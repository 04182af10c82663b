"""Measures what must not grow, over a long run."""

from contextlib import suppress
from statistics import median

import psutil
import redis

from tests.chaos import keyspace

# By how much the last quarter may exceed the second: a share, and an amount.
_LEEWAY = {"MB": (0.05, 1), "descriptors": (0.1, 4), "keys": (0.1, 20), "kB": (0.25, 100)}


class Gauges:
    """Watches Redis, and the hosts whose processes live through the whole run."""

    def __init__(self, servers, hosts):
        self._servers, self._hosts, self._samples = servers, hosts, []

    def sample(self):
        with suppress(redis.RedisError, psutil.Error):
            # `dead` is meant to keep its jobs.
            keys = [
                size
                for key, size in keyspace.lasting(self._servers).items()
                if not key.endswith("dead")
            ]
            sample = {("Redis, with no time to live", "keys"): len(keys)}
            sample["Redis, with no time to live", "kB"] = sum(keys) / 1024
            for host in self._hosts:
                groups = {
                    "": [psutil.Process(host.command.pid)],
                    "'s workers": host.command.workers(),
                }
                for part, processes in groups.items():
                    if processes:
                        sample[host.name + part, "MB"] = (
                            sum(each.memory_info().rss for each in processes) / 2**20
                        )
                        sample[host.name + part, "descriptors"] = sum(
                            each.num_fds() for each in processes
                        )
            self._samples.append(sample)

    def trends(self):
        """For each gauge, a line and whether it is flat. The first quarter is for warming up."""
        quarter = len(self._samples) // 4
        for name, unit in self._samples[0]:
            early, late = (
                median(sample[name, unit] for sample in part)
                for part in (self._samples[quarter : 2 * quarter], self._samples[-quarter:])
            )
            share, amount = _LEEWAY[unit]
            yield (
                f"{name}: {early:,.1f}, then {late:,.1f} {unit}",
                late <= early * (1 + share) + amount,
            )
