"""Running workers, defining jobs for them, and looking at their state."""

import asyncio
import threading

import psutil

import sidework
from tests.support.waiting import wait_until


def run_burst(app, **options):
    """Runs a worker in this process until the queues are empty."""
    sidework.Worker(app, burst=True, **options).run()


def define_job(app, mode, body, **options):
    """Defines a job named "job" that calls `body`. `mode` is "sync" or "async"."""

    async def async_body(*args, **kwargs):
        await asyncio.sleep(0)
        return body(*args, **kwargs)

    return app.job(body if mode == "sync" else async_body, **{"name": "job", **options})


class Gate(threading.Event):
    """An event for jobs to wait on. Leaving the `with` block sets it, even if the test fails."""

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.set()


def count_claimed(redis):
    """Returns how many jobs the workers have claimed."""
    keys = redis.keys("sidework:worker:*")
    return sum(field.isdecimal() for key in keys for field in redis.hkeys(key))


def wait_idle(redis, connections=1):
    """Waits until at least `connections` connections are in a blocking fetch."""
    wait_until(lambda: redis.info("clients")["blocked_clients"] >= connections)


def age_heartbeat(redis, identity, seconds):
    """Makes the last heartbeat of a silent worker `seconds` older, to spare the test the wait."""
    redis.zincrby("sidework:workers", -seconds, identity)


def end_grace_period(redis, command):
    """Lets the new workers of a `Command` detect dead workers at once, without their usual wait."""
    for identity in command.wait_ready().identities():
        redis.hset(f"sidework:worker:{identity}", "judges_from", 0)


def has_exited(process):
    """Returns whether a psutil process has exited, even if it has not been reaped."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
