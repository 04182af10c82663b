"""Builds the project's App from the SIDEWORK setting, and finds the modules that define jobs."""

import re
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string, module_has_submodule

from ...app import App
from ...core.errors import ArgumentError, Error, suggest
from ..outbox import sweep_in_workers
from .connections import close_kept_connections, fresh_connections
from .outbox import Outbox
from .tables import Table

_APP_OPTIONS = ("URL", "REDIS_TIMEOUT", "MAX_PAYLOAD", "KEEP_DEAD", "MAX_DEAD")  # Passed to App().
_LIST_SETTINGS = ("DATABASES", "IMPORTS")
_ALL_SETTINGS = (*_APP_OPTIONS, *_LIST_SETTINGS, "APP")


def configuration() -> dict[str, Any]:
    """Return the SIDEWORK setting. Raises ImproperlyConfigured if it is not valid."""
    config = getattr(settings, "SIDEWORK", {})
    if not isinstance(config, dict):
        raise ImproperlyConfigured('SIDEWORK must be a dict, such as {"URL": "redis://..."}.')
    for name, value in config.items():
        if name not in _ALL_SETTINGS:
            raise ImproperlyConfigured(f"SIDEWORK has no setting {name!r}. {_suggest(str(name))}")
        if name in _LIST_SETTINGS and not isinstance(value, list | tuple):
            raise ImproperlyConfigured(f"SIDEWORK[{name!r}] must be a list, such as [{value!r}].")
        if name in _LIST_SETTINGS and not all(isinstance(each, str) for each in value):
            raise ImproperlyConfigured(f"SIDEWORK[{name!r}] must list names, as strings.")
        if name == "APP" and not isinstance(value, str | None):
            raise ImproperlyConfigured("SIDEWORK['APP'] must be a path, such as 'shop.work:app'.")
        if name in _APP_OPTIONS and "APP" in config:
            raise ImproperlyConfigured(
                f"SIDEWORK names an APP of your own, so give {name.lower()}= to that App()."
            )
    return config


def _suggest(name: str) -> str:
    """Return a hint for a misspelt setting."""
    hint = suggest(name, map(str.lower, _ALL_SETTINGS))
    # `suggest` works in lower case. The names in its hint are in quotes, or follow a colon.
    return re.sub(r"(?<=')\w+(?=')|(?<=: ).*", lambda names: names[0].upper(), hint)


def outbox_databases() -> list[str]:
    """Return the aliases of the databases that have an outbox table."""
    has_default = connections.settings[DEFAULT_DB_ALIAS]["ENGINE"] != "django.db.backends.dummy"
    aliases = configuration().get("DATABASES", [DEFAULT_DB_ALIAS] if has_default else [])
    for alias in aliases:
        if alias not in connections:
            raise ImproperlyConfigured(
                f"SIDEWORK['DATABASES'] has {alias!r}, which is not in DATABASES."
            )
    return list(dict.fromkeys(aliases))


def get_app() -> App:
    """Return the project's App: the one that SIDEWORK["APP"] names, or else a default one."""
    # This is not cached, because the module that APP names may call it while being imported.
    path = configuration().get("APP")
    app = import_string(path.replace(":", ".")) if path else _default_app()
    if not isinstance(app, App):
        raise ImproperlyConfigured(
            f"SIDEWORK['APP'] is a {type(app).__name__}, not a sidework.App."
        )
    _integrate(app)
    return app


@cache
def _default_app() -> App:
    config = configuration()
    options = {name.lower(): config[name] for name in _APP_OPTIONS if name in config}
    try:
        return App(**options)
    except ArgumentError as error:
        raise ImproperlyConfigured(f"SIDEWORK: {error}") from None


@cache
def _integrate(app: App) -> None:
    """Add the outbox and the connection handling to an app, once."""
    app.on("startup")(_check_set_up)
    aliases = outbox_databases()
    # A project with no default database may have others, whose transactions also count.
    has_other_databases = len(connections.settings) > 1
    if aliases or (has_other_databases and "DATABASES" not in configuration()):
        app.producer.outboxes.append(Outbox(app.producer.store, aliases))
    for alias in aliases:
        sweep_in_workers(app, partial(Table, alias))
    app.middleware.insert(0, fresh_connections)
    app.hooks["shutdown"].append(close_kept_connections)


def _check_set_up() -> None:
    if not apps.ready:
        raise Error(
            "Django has not been set up, so its jobs are unknown. "
            "Start workers with `manage.py sidework run`."
        )


def job_modules() -> Iterator[ModuleType]:
    """Import and yield each installed app's `jobs` and `tasks`, and the modules in IMPORTS."""
    for config in apps.get_app_configs():
        for name in ("jobs", "tasks"):
            if config.module and module_has_submodule(config.module, name):
                yield import_module(f"{config.name}.{name}")
    yield from map(import_module, configuration().get("IMPORTS", ()))
