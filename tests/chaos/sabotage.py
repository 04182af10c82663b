"""Breaks the worker on purpose, to show that the audit notices."""

import os


def acknowledge_early():
    """Acknowledge plain jobs as they arrive, before they have run."""
    from sidework.worker.shard import InFlight

    hold = InFlight.hold

    def hold_and_acknowledge(in_flight, claims):
        hold(in_flight, claims)
        in_flight._acks += [number for number, raw, _, _ in claims if b'"ties"' not in raw]

    InFlight.hold = hold_and_acknowledge


def forget_claims():
    """After a lost connection, give up the jobs that are still running."""
    from sidework.storage.session import WorkerSession

    register = WorkerSession.register
    WorkerSession.register = lambda session, held, *rest: register(session, [], *rest)


KINDS = {"acknowledge-early": acknowledge_early, "forget-claims": forget_claims}


def install():
    """Apply the fault that CHAOS_SABOTAGE names, if any."""
    if kind := os.environ.get("CHAOS_SABOTAGE"):
        KINDS[kind]()
