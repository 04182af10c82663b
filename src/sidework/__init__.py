"""Background jobs for Python on Redis."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .app import App as App
    from .context import Context as Context
    from .context import current as current
    from .core.errors import ArgumentError as ArgumentError
    from .core.errors import Error as Error
    from .core.errors import GiveUp as GiveUp
    from .core.errors import JobFailed as JobFailed
    from .core.errors import JobTimeout as JobTimeout
    from .core.errors import Snooze as Snooze
    from .core.errors import Unavailable as Unavailable
    from .core.errors import UnknownJob as UnknownJob
    from .core.errors import WorkerLost as WorkerLost
    from .enqueue.call import Call as Call
    from .enqueue.handle import Handle as Handle
    from .enqueue.outgoing import Outgoing as Outgoing
    from .features.batches.batch import Batch as Batch
    from .features.batches.chain import Chain as Chain
    from .features.batches.status import BatchStatus as BatchStatus
    from .features.limits.definition import Concurrency as Concurrency
    from .features.limits.definition import Rate as Rate
    from .features.unique import Unique as Unique
    from .job import Job as Job
    from .worker.embedded import Worker as Worker
else:
    # Names load on first use, so that a web app imports no worker and a supervisor no app.
    _NAMES = {
        "app": "App",
        "features.batches.batch": "Batch",
        "features.batches.status": "BatchStatus",
        "enqueue.call": "Call",
        "features.batches.chain": "Chain",
        "context": "Context current",
        "core.errors": "ArgumentError Error GiveUp JobFailed JobTimeout Snooze Unavailable UnknownJob WorkerLost",
        "features.limits.definition": "Concurrency Rate",
        "features.unique": "Unique",
        "enqueue.handle": "Handle",
        "job": "Job",
        "enqueue.outgoing": "Outgoing",
        "worker.embedded": "Worker",
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'sidework' has no attribute {name!r}")
        value = globals()[name] = getattr(
            __import__(_HOMES[name], globals(), None, [name], 1), name
        )
        return value

    def __dir__():
        return [*__all__, "__version__"]


from .core.version import VERSION as __version__  # noqa: E402, F401
