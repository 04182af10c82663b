"""The app that most of these tests run, and ways to look at Redis."""

import base64
import json
import textwrap
import zlib

import psutil

JOBS = """
import ctypes

def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)

def hold_the_gil_forever():
    while True:
        hold_the_gil(600)

for event in ("startup", "quiet", "shutdown"):
    app.on(event)(lambda event=event: record(event))

@app.job
def quick(value=None):
    record("quick", value)

@app.job(retry=0)
def held(value=None, gate="gate"):
    record("began", value, attempt=sidework.current().attempt)
    hold(gate)
    record("ended", value)

@app.job(retry=0)
async def aheld(value=None):
    record("began", value, attempt=sidework.current().attempt)
    await ahold()
    record("ended", value)

@app.job
def hog():
    record("began", "hog")
    hold_the_gil_forever()
"""

SLOW_IMPORT = """
if os.environ.get("TEST_PROJECT"):
    record("importing")
    hold("import")
"""


def jobs_with(project, source, **options):
    return project.write(JOBS + textwrap.dedent(source), **options)


def queued(redis, queue="default"):
    """The payloads, the next to run first."""
    return [json.loads(raw) for raw in reversed(redis.lrange(f"queue:{queue}", 0, -1))]


def members(redis, name):
    return [json.loads(raw) for raw in redis.zrange(name, 0, -1)]


def backtrace(payload):
    return "\n".join(json.loads(zlib.decompress(base64.b64decode(payload["error_backtrace"]))))


def age_heartbeat(redis, identity, seconds):
    """Spare the test the wait, for a worker that has stopped beating."""
    redis.zincrby("sidework:workers", -seconds, identity)


def end_grace(redis, command):
    """Spare the test the time that a new worker waits before it judges others."""
    for identity in command.wait_ready().identities():
        redis.hset(f"sidework:worker:{identity}", "judges_from", 0)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
