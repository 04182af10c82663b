"""The Django integration. To use it, add "sidework.contrib.django" to `INSTALLED_APPS`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...app import App
    from .backend import Backend as Backend
    from .querysets import aeach as aeach
    from .querysets import each as each

    app: App
    """The project's App, as the SIDEWORK setting describes it."""

# The module of each name. Django imports this package before these modules can be imported.
_LAZY_MODULES = {"Backend": "backend", "each": "querysets", "aeach": "querysets"}


def __getattr__(name: str) -> Any:
    if name == "app":
        return import_module(".project", __name__).get_app()
    if name in _LAZY_MODULES:
        return getattr(import_module(f".{_LAZY_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
