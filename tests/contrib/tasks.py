"""The Django tasks that the tests use, which must be defined at the top of a module."""

import asyncio
import threading
import time

from django.contrib.auth.models import Group

import sidework
from sidework.contrib.django.api import base

gate = threading.Event()


@base.task
def echo(value, suffix=None):
    return value if suffix is None else [value, suffix]


@base.task(takes_context=True, backend="patient")
def fail_until(context, attempt):
    if context.attempt < attempt:
        raise KeyError(f"attempt {context.attempt}")
    return context.task_result.id


@base.task(takes_context=True)
async def count_groups(context):
    return {"groups": await Group.objects.acount(), "attempt": context.attempt}


@base.task
def held():
    assert gate.wait(15)


@base.task
def snooze():
    raise sidework.Snooze(60)


@base.task
def unstorable():
    return object()


@base.task(backend="hasty")
def slow():
    for _ in range(1500):
        time.sleep(0.01)


@base.task(backend="hasty")
async def aslow():
    await asyncio.sleep(15)
