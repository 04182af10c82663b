"""A worker whose every call to Redis is made by the test."""

from sidework.core.payload import Fields
from sidework.core.run import Move, WorkerInfo
from sidework.core.settings import Settings
from sidework.features.limits.definition import sizes_of
from sidework.storage.recovery import release
from sidework.storage.session import WorkerSession

QUEUES = ("default", "other")
_NEVER = 1e6  # Seconds.


class ManualWorker:
    """A registered worker session with no threads, which runs no jobs.

    The test claims jobs with `exchange`, keeps them in `claimed`, and says how each one ends.
    """

    def __init__(self, app, name, isolated=False):
        self._app, self._store, self.name = app, app.producer.store, name
        settings = Settings(queues=dict.fromkeys(QUEUES, 1), isolated=isolated)
        self.session = WorkerSession(
            self._store, self._store.keys, WorkerInfo(name, app.producer), settings
        )
        self.session.connect()
        self.claimed = {}  # Payloads by claim number, as far as this worker knows.
        self._saved = set()  # The claims that have saved a cursor, which gives them a tie.
        self.register()
        self.heartbeat()

    def close(self):
        self.session.close()

    def register(self):
        """Registers the worker, and returns the claims in `claimed` that it has lost."""
        return set(self.session.register(self.claimed, grace=_NEVER))

    def heartbeat(self, max_dead=None):
        """Sends one heartbeat, which also trims the dead set to `max_dead` jobs."""
        limits = sizes_of(self._app.definitions.values())
        self.session.heartbeat(
            features={"limit": limits}, leaving=False, keep_dead=_NEVER, max_dead=max_dead
        )

    def promote(self):
        """Moves scheduled jobs and retries that are due to their queues."""
        self.session.promote()

    def exchange(self, endings, want):
        """Ends each claim in `endings` in its state, and returns up to `want` new claims.

        The caller may add these to `claimed`, or drop them as if the reply had been lost.
        """
        self._saved.update(claim for claim, state in endings.items() if state == "running")
        plain = {
            claim for claim in endings.keys() - self._saved if b'"ties"' not in self.claimed[claim]
        }
        acks = [
            claim for claim, state in endings.items() if state == "succeeded" and claim in plain
        ]
        moves = [
            (claim, _move(self.claimed[claim], state))
            for claim, state in endings.items()
            if claim not in acks
        ]
        self.session.send(acks, moves, want, free=want)
        batch = self.session.receive()
        return {number: raw for number, raw, *_ in (batch.claims if batch else ())}

    def unsent_exchange(self):
        """Returns, unsent, an exchange that acknowledges every held job and claims five more."""
        return self.session.exchange_command(self.session.new_request(5, free=5), *self.claimed)

    def recover(self, crashed):
        """Recovers this worker's jobs, as a supervisor does when a worker has died.

        A crash is counted against each of the claims in `crashed`.
        """
        self._store.run(release(self._store.keys, self.name, dict.fromkeys(crashed, True)))


def _move(raw, state):
    if state == "running":
        return Move(state, updates={"state": {"version": 1, "cursors": ["c", "1"], "steps": []}})
    if state in ("retrying", "dead"):
        return Move(
            state, Fields(raw).rewrite({"retry_count": Fields(raw).failures}), _NEVER, failed=True
        )
    return Move(state, delay=_NEVER)
