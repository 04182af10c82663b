"""Points an app at another store for the length of a test."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..app import App
from ..core.errors import ArgumentError
from ..storage.store import Store


def checked_app(app: object) -> App:
    """Return `app`, or raise `ArgumentError` if it is not an App."""
    if not isinstance(app, App):
        raise ArgumentError(f"Expected a sidework App, not {type(app).__name__}.")
    return app


@contextmanager
def redirected(app: App, store: Store) -> Iterator[None]:
    """Make the app use `store` inside the block.

    Jobs, handles and `app.admin` already refer to the app's own store, so that object stays and
    its attributes are swapped.
    """
    own_store = app.producer.store
    original = own_store.__dict__
    own_store.__dict__ = store.__dict__
    try:
        yield
    finally:
        own_store.__dict__ = original
