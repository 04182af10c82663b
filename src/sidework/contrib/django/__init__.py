"""sidework as a Django app: add "sidework.contrib.django" to INSTALLED_APPS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...app import App
    from .backend import Backend as Backend
    from .querysets import aeach as aeach
    from .querysets import each as each

    app: App
    """The project's App, as the SIDEWORK setting describes it."""

# Django imports this package before it is ready for any of these.
_HOMES = {"Backend": "backend", "each": "querysets", "aeach": "querysets"}


def __getattr__(name: str) -> Any:
    if name == "app":
        return import_module(".project", __name__).get_app()
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
