"""One chaos run: start the hosts, inject faults, wait for the jobs to finish, and audit."""

import re
import time
from contextlib import ExitStack, suppress

import psutil
import redis

import sidework
from tests.chaos import keyspace, records
from tests.chaos.audit import Audit
from tests.chaos.history import History
from tests.chaos.hosts import PATIENCE, QUEUES, Host, open_project
from tests.chaos.injector import FaultInjector
from tests.chaos.servers import TOPOLOGIES
from tests.chaos.slow_calls import SlowCalls
from tests.chaos.soak import Gauges

_ALARMS = re.compile(
    r".*(Traceback|exited with status|tie failed|CRITICAL|did not start|killed by SIG(?!KILL)).*"
)


class Trial:
    def __init__(self, options, directory):
        self._options, self._directory = options, directory
        self.history, self.trends, self.poisoned = History(), [], 0
        self._last_seen = {}  # By the pid of each worker.

    def run(self):
        """Returns the audit."""
        options = self._options
        with ExitStack() as stack:
            self._servers = servers = stack.enter_context(TOPOLOGIES[options.topology]())
            project = stack.enter_context(open_project(self._directory, servers.url))

            def add_host(name, queues=QUEUES):
                links = (project, servers.url, servers.ports)
                host = Host(
                    name, *links, options.sabotage, no_limits=options.no_limits, queues=queues
                )
                return stack.enter_context(host)

            self._producer = add_host("producer")
            # No fault hits the last host, apart from its own jobs and what is done to Redis.
            self._hosts = [
                *map(add_host, ("ash", "birch", "cedar")),
                add_host("hazel", ["hostile"]),
            ]
            self._admin = sidework.App(servers.url).admin
            for host in self._hosts:
                host.start()
            for host in self._hosts:
                host.wait_ready()
            with SlowCalls(servers.group, self.history) as slow:
                self._run_with_faults()
                settled = self._wait_until_done()
            dead = [job["args"][0] for job in keyspace.dead(servers)]
            self._stop_and_clear()
            found = {
                "stuck in Redis": [] if settled else [keyspace.unfinished(servers)],
                "key left over": keyspace.left_over(servers),
                "grew": [line for line, flat in self.trends if not flat],
                "alarm in a log": [
                    found[0] for log in self._logs() for found in _ALARMS.finditer(log)
                ],
            }
        audit = Audit(*records.read(self._directory), self.history, dead)
        audit.check_progress(self._last_seen, slow.calls)
        audit.problems.update(
            {name: [(each,) for each in cases] for name, cases in found.items() if cases}
        )
        return audit

    def _run_with_faults(self):
        options, spared = self._options, self._hosts[:1] if self._options.soak else []
        gauges = Gauges(self._servers, [self._producer, *spared])
        producer = self._producer.spawn(
            "tests.chaos.producer", options.seed, options.jobs, options.rate
        )
        with FaultInjector(
            options.seed, self.history, options.only, pause=5 if options.soak else 1
        ) as injector:
            injector.hit_hosts(self._hosts[:-1], spared)
            injector.hit_links(self._producer)
            injector.hit_servers(self._servers)
            while producer.running or self._is_behind():
                injector.check()
                self._note_workers()
                time.sleep(options.soak / 2 or 0.5)
                if options.soak and producer.running:
                    gauges.sample()
        assert producer.wait() == 0, f"The producer failed:\n{producer.output}"
        self.trends = list(gauges.trends()) if options.soak else []

    def _note_workers(self):
        for host in self._hosts:
            with suppress(psutil.Error):
                self._last_seen.update(dict.fromkeys(host.pids(), time.time()))

    def _is_behind(self):
        with suppress(redis.RedisError):
            return keyspace.queued(self._servers) > self._options.rate
        return False

    def _wait_until_done(self):
        """Wait until every job has finished. Returns False if the hosts stop making progress."""
        servers, fewest, calm = self._servers, float("inf"), 0
        while calm < 3:  # The count is not atomic, so it may miss a job on the move.
            time.sleep(0.3)
            keyspace.let_an_hour_pass(servers)
            # Four kills in a row make any job look like poison.
            if poisoned := [
                job["jid"] for job in keyspace.dead(servers) if "WorkerLost" in job["error_class"]
            ]:
                self.poisoned += self._admin.jobs("dead", ids=poisoned).retry().moved
            missing = keyspace.workers(servers).difference(*(host.pids() for host in self._hosts))
            left = keyspace.unfinished(servers) + len(missing)
            calm = 0 if left else calm + 1
            if left < fewest:
                fewest, give_up = left, time.monotonic() + PATIENCE
            if time.monotonic() > give_up:
                return False
        return True

    def _stop_and_clear(self):
        for host in self._hosts:
            assert host.command.stop(PATIENCE) == 0
        self._admin.jobs("dead").delete()
        assert (
            self._hosts[0].start("--burst", CHAOS_NO_TICKS="1").wait(PATIENCE) == 0
        )  # For a last tick's job.

    def _logs(self):
        return [self._servers.log(), *(host.log.text() for host in self._hosts)]
