"""The faults on hosts. Each function causes one, records it, and returns once it is over."""

import os
import signal
import time
from contextlib import suppress

import psutil

from tests.chaos import rules
from tests.chaos.hosts import PATIENCE
from tests.support import Proxy, wait_until


def kill_worker(host, history, random):
    pid = random.choice(sorted(host.pids()))
    with history.during("kill a worker", "kill", host.name, {pid}), suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    host.wait_ready(without={pid})


def kill_pool(host, history, random):
    with history.during("kill a supervisor and its pool", "kill", host.name, host.pids()):
        host.command.kill()
    _replace(host)


def kill_supervisor(host, history, random):
    workers = host.command.workers()
    with history.during("kill a supervisor alone", "deploy", host.name, host.pids()) as fault:
        fault.deadline = fault.start + rules.STOP_TIMEOUT
        host.command.signal(signal.SIGKILL)
        wait_until(
            lambda: not any(map(_is_alive, workers)), PATIENCE, what="orphaned workers to stop"
        )
    _replace(host)


def term(host, history, random):
    with history.during("TERM", "deploy", host.name, host.pids()) as fault:
        _stop(host, fault, group=random.random() < 0.5)
    _replace(host)


def quiet_then_term(host, history, random):
    with history.during("TSTP, then TERM", "deploy", host.name, host.pids()) as fault:
        host.command.signal(signal.SIGTSTP)
        time.sleep(random.uniform(0.2, 2))
        _stop(host, fault)
    _replace(host)


def hup(host, history, random):
    with history.during("HUP", "deploy", host.name, host.pids()) as fault:
        host.command.signal(signal.SIGHUP)
        host.wait_ready(without=fault.pids)


def freeze_worker(host, history, random):
    pid = random.choice(sorted(host.pids()))
    with history.during("freeze a worker", "stall", host.name, {pid}), suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(random.uniform(0.2, 3))
        os.kill(pid, signal.SIGCONT)


def freeze_host(host, history, random):
    """Miss some heartbeats with the connections open, which must not start a recovery."""
    with history.during("freeze a host within its lease", "stall", host.name):
        _freeze(host, random.uniform(5, 8))


def freeze_host_for_long(host, history, random):
    with history.during("freeze a host beyond its lease", "fence", host.name):
        _freeze(host, 34)


def drop_connections(host, history, random):
    with history.during("drop connections", "stall", host.name):
        for proxy in host.proxies.values():
            proxy.cut()


def lose_replies(host, history, random):
    for _ in range(5):
        # A reply with jobs in it, or that to any script: an acknowledgement, a push, a step's save.
        reply = random.choice([b'"jid"', b""]) if host.name != "producer" else b""
        traps = [proxy.swallow_reply(b"EVAL", reply=reply) for proxy in host.proxies.values()]
        give_up = time.monotonic() + 1
        while not (sprung := any(trap.is_set() for trap in traps)) and time.monotonic() < give_up:
            time.sleep(0.01)
        for proxy in host.proxies.values():
            proxy.swallow_reply(lambda request: False)
        if sprung:
            with history.during("lose a reply", "stall", host.name):
                pass
        time.sleep(random.uniform(0, 0.3))


def black_hole(host, history, random):
    with history.during("silence connections", "stall", host.name):
        _break_links(host, Proxy.black_hole, random.uniform(0.5, 3), Proxy.cut)


def cut_off(host, history, random):
    with history.during("cut a host off", "fence", host.name):
        _break_links(host, Proxy.refuse, random.uniform(6, 8), Proxy.restore)


def block_log(host, history, random):
    """This excuses nothing: the workers must go on."""
    with history.during("block the log", "harmless", host.name), host.log.blocked():
        time.sleep(rules.LONGEST_IDLE + 3)


def term_with_blocked_log(host, history, random):
    with host.log.blocked():
        time.sleep(random.uniform(0.2, 2))
        with history.during("TERM with a blocked log", "deploy", host.name, host.pids()) as fault:
            _stop(host, fault)
    _replace(host)


LINK = [drop_connections, lose_replies, black_hole]
SURVIVABLE = [*LINK, freeze_worker, freeze_host, cut_off, block_log]
ALL = [
    *SURVIVABLE,
    *[kill_worker] * 4,
    *[kill_pool] * 2,
    kill_supervisor,
    term,
    quiet_then_term,
    hup,
    lose_replies,
]
ALL += [freeze_host_for_long, term_with_blocked_log]


def _break_links(host, begin, seconds, end):
    for proxy in host.proxies.values():
        begin(proxy)
    time.sleep(seconds)
    for proxy in host.proxies.values():
        end(proxy)


def _freeze(host, seconds):
    host.signal_all(signal.SIGSTOP)
    time.sleep(seconds)
    host.signal_all(signal.SIGCONT)


def _stop(host, fault, group=False):
    fault.deadline = time.time() + rules.STOP_TIMEOUT
    host.command.signal(signal.SIGTERM, group=group)
    status = host.command.wait(PATIENCE)
    assert status == 0, f"After TERM, the supervisor of {host.name} exited with {status}"


def _replace(host):
    host.start()
    host.wait_ready()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
