"""Background jobs for Python on Redis."""

TYPE_CHECKING = False  # Type checkers treat it as true. This saves importing `typing`.
if TYPE_CHECKING:
    from .app import App as App
    from .context import Context as Context
    from .context import current as current
    from .core.errors import ArgumentError as ArgumentError
    from .core.errors import Error as Error
    from .core.errors import GiveUp as GiveUp
    from .core.errors import JobFailed as JobFailed
    from .core.errors import JobTimeout as JobTimeout
    from .core.errors import Unavailable as Unavailable
    from .core.errors import UnknownJob as UnknownJob
    from .core.errors import WorkerLost as WorkerLost
    from .core.snooze import Snooze as Snooze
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
    _MODULES = {
        "App": "app",
        "ArgumentError": "core.errors",
        "Batch": "features.batches.batch",
        "BatchStatus": "features.batches.status",
        "Call": "enqueue.call",
        "Chain": "features.batches.chain",
        "Concurrency": "features.limits.definition",
        "Context": "context",
        "Error": "core.errors",
        "GiveUp": "core.errors",
        "Handle": "enqueue.handle",
        "Job": "job",
        "JobFailed": "core.errors",
        "JobTimeout": "core.errors",
        "Outgoing": "enqueue.outgoing",
        "Rate": "features.limits.definition",
        "Snooze": "core.snooze",
        "Unavailable": "core.errors",
        "Unique": "features.unique",
        "UnknownJob": "core.errors",
        "Worker": "worker.embedded",
        "WorkerLost": "core.errors",
        "current": "context",
    }
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'sidework' has no attribute {name!r}")
        from importlib import import_module

        value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        globals()[name] = value
        return value

    def __dir__():
        return [*__all__, "__version__"]


from .core.version import VERSION as __version__  # noqa: E402, F401
