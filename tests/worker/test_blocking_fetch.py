import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from sidework.core.run import WorkerInfo
from sidework.core.settings import Settings
from sidework.storage import blocking as lookouts
from sidework.storage.session import WorkerSession
from tests.support import wait_until


@pytest.mark.parametrize("answered", [True, False])
def test_a_worker_that_was_frozen_reads_its_connections_before_it_gives_them_up(
    app, monkeypatch, answered
):
    """Giving them up ends its presence, and with its heartbeat late it would be taken for dead."""
    store, waiter = app.producer.store, lookouts.Waiter()
    session = WorkerSession(
        store, store.keys, WorkerInfo("frozen", app.producer), Settings(queues={"default": 0})
    )
    lookout = lookouts.Lookout(session, waiter)
    with closing(session), closing(waiter):
        session.connect()
        session.join([], 0)
        lookout.watch()
        lookout.check()
        monkeypatch.setattr(
            lookouts, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 20)
        )
        lookout.check()
        if answered:
            app.push("Anything")
            wait_until(lambda: any(lookout.read(source) for _, source in waiter.wait(0)))
            lookout.check()
        else:
            with pytest.raises(TimeoutError):
                lookout.check()
        lookout.disconnect()
