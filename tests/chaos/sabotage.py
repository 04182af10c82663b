"""Breaks the worker from outside, to show that the audit notices."""

import os


def acknowledge_early():
    """Acknowledge plain jobs as they arrive, before they have run."""
    from sidework.worker.prefetch import PrefetchBuffer

    accept = PrefetchBuffer.accept

    def accept_and_acknowledge(backlog, ledger, batch):
        accept(backlog, ledger, batch)
        ledger.acks += [number for number, raw, *_ in batch.claims if b'"ties"' not in raw]

    PrefetchBuffer.accept = accept_and_acknowledge


def forget_claims():
    """After a lost connection, give up the jobs that are still running."""
    from sidework.storage.session import WorkerSession

    join = WorkerSession.join
    WorkerSession.join = lambda session, held, *rest: join(session, [], *rest)


KINDS = {"acknowledge-early": acknowledge_early, "forget-claims": forget_claims}


def install():
    if kind := os.environ.get("CHAOS_SABOTAGE"):
        KINDS[kind]()
