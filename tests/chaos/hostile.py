"""Jobs that use up or replace what their worker needs. They run on one host, beside plain jobs."""

import asyncio
import io
import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests.chaos import rules

_SHORTAGE = 0.3  # Seconds. It ends well within the time that a worker gets to stop.
_one_at_a_time = threading.Lock()  # Each restores what it has changed.


@contextmanager
def _lowered(limit, value):
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)


@contextmanager
def _no_descriptors():
    held = []
    with _lowered(resource.RLIMIT_NOFILE, 256):
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        try:
            yield
        finally:
            for descriptor in held:
                os.close(descriptor)


@contextmanager
def _no_threads():
    """Root has no limit on threads, but no system has room for a stack of this size."""
    before = threading.stack_size(1 << 50)
    try:
        yield
    finally:
        threading.stack_size(before)


@contextmanager
def _little_memory():
    held = []
    with _lowered(resource.RLIMIT_AS, psutil.Process().memory_info().vms + (64 << 20)):
        with suppress(MemoryError):
            while True:
                held.append(bytes(4 << 20))
        try:
            yield
        finally:
            held.clear()


@contextmanager
def _closed_streams():
    before = sys.stdout, sys.stderr
    sys.stdout = sys.stderr = io.StringIO()
    sys.stdout.close()
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before


SHORTAGES = {
    "descriptors": _no_descriptors,
    "threads": _no_threads,
    "memory": _little_memory,
    "streams": _closed_streams,
}


def cause_shortage(kind):
    """Take one thing from the whole process for a moment, unless another job is doing so."""
    if _one_at_a_time.acquire(blocking=False):
        try:
            with SHORTAGES[kind]():
                time.sleep(_SHORTAGE)
        finally:
            _one_at_a_time.release()


def fill_default_executor():
    """Leave more blocking calls in the event loop's executor than it has threads for."""
    with suppress(RuntimeError):  # Another job has used up the threads.
        for _ in range(40):
            asyncio.get_running_loop().run_in_executor(None, time.sleep, _SHORTAGE)


def outlive_timeout():
    """Wait for a subprocess, in a call that a timeout cannot interrupt."""
    with _one_at_a_time:
        process = subprocess.Popen(["sleep", str(40 * rules.TIMEOUT)])
    process.wait()
