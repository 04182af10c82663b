import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from sidework.core.run import WorkerInfo
from sidework.core.settings import Settings
from sidework.storage import blocking
from sidework.storage.session import WorkerSession
from tests.support import wait_until


@pytest.mark.parametrize("answered", [True, False])
def test_a_worker_that_was_frozen_reads_its_connections_before_it_gives_them_up(
    app, monkeypatch, answered
):
    """Closing them ends its presence, so with a late heartbeat it would be considered dead."""
    store, waiter = app.producer.store, blocking.Waiter()
    session = WorkerSession(
        store, store.keys, WorkerInfo("frozen", app.producer), Settings(queues={"default": 0})
    )
    fetch = blocking.BlockingFetch(session, waiter)
    with closing(session), closing(waiter):
        session.connect()
        session.register([], 0)
        fetch.start()
        fetch.check_alive()
        monkeypatch.setattr(
            blocking, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 20)
        )
        fetch.check_alive()
        if answered:
            app.push("Anything")
            wait_until(lambda: any(fetch.read(source) for _, source in waiter.wait(0)))
            fetch.check_alive()
        else:
            with pytest.raises(TimeoutError):
                fetch.check_alive()
        fetch.close()
