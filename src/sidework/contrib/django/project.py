"""The project's App, from its settings."""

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

_OF_THE_APP = ("URL", "REDIS_TIMEOUT", "MAX_PAYLOAD", "KEEP_DEAD", "MAX_DEAD")
_LISTS = ("DATABASES", "IMPORTS")


def configuration() -> dict[str, Any]:
    given = getattr(settings, "SIDEWORK", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured('SIDEWORK must be a dict, such as {"URL": "redis://..."}.')
    known = (*_OF_THE_APP, *_LISTS, "APP")
    for name, value in given.items():
        if name not in known:
            hint = suggest(str(name), map(str.lower, known))
            raise ImproperlyConfigured(f"SIDEWORK has no setting {name!r}. {_capitalized(hint)}")
        if name in _LISTS and not isinstance(value, list | tuple):
            raise ImproperlyConfigured(f"SIDEWORK[{name!r}] must be a list, such as [{value!r}].")
        if name in _LISTS and not all(isinstance(each, str) for each in value):
            raise ImproperlyConfigured(f"SIDEWORK[{name!r}] must list names, as strings.")
        if name == "APP" and not isinstance(value, str | None):
            raise ImproperlyConfigured("SIDEWORK['APP'] must be a path, such as 'shop.work:app'.")
        if name in _OF_THE_APP and "APP" in given:
            raise ImproperlyConfigured(
                f"SIDEWORK names an APP of your own, so give {name.lower()}= to that App()."
            )
    return given


def _capitalized(hint: str) -> str:
    return re.sub(r"(?<=')\w+(?=')|(?<=: ).*", lambda names: names[0].upper(), hint)


def databases() -> list[str]:
    """The databases that have an outbox table."""
    has_one = connections.settings[DEFAULT_DB_ALIAS]["ENGINE"] != "django.db.backends.dummy"
    aliases = list(dict.fromkeys(configuration().get("DATABASES", [DEFAULT_DB_ALIAS] * has_one)))
    for alias in aliases:
        if alias not in connections:
            raise ImproperlyConfigured(
                f"SIDEWORK['DATABASES'] has {alias!r}, which is not in DATABASES."
            )
    return aliases


def get_app() -> App:
    # The module of an APP may itself ask for the app, while it is being imported.
    path = configuration().get("APP")
    app = import_string(path.replace(":", ".")) if path else _default_app()
    if not isinstance(app, App):
        raise ImproperlyConfigured(
            f"SIDEWORK['APP'] is a {type(app).__name__}, not a sidework.App."
        )
    return _equipped(app)


@cache
def _default_app() -> App:
    try:
        return App(
            **{
                name.lower(): value
                for name, value in configuration().items()
                if name in _OF_THE_APP
            }
        )
    except ArgumentError as error:
        raise ImproperlyConfigured(f"SIDEWORK: {error}") from None


@cache
def _equipped(app: App) -> App:
    app.on("startup")(_check_set_up)
    aliases = databases()
    if aliases or ("DATABASES" not in configuration() and len(connections.settings) > 1):
        app.producer.outboxes.append(Outbox(app.producer.store, aliases))
    for alias in aliases:
        sweep_in_workers(app, partial(Table, alias))
    app.middleware.insert(0, fresh_connections)
    app.hooks["shutdown"].append(close_kept_connections)
    return app


def _check_set_up() -> None:
    if not apps.ready:
        raise Error(
            "Django has not been set up, so its jobs are unknown. Start workers with `manage.py sidework run`."
        )


def job_modules() -> Iterator[ModuleType]:
    """Import `jobs` and `tasks` of each installed app, and those that the settings list."""
    for config in apps.get_app_configs():
        for name in ("jobs", "tasks"):
            if config.module and module_has_submodule(config.module, name):
                yield import_module(f"{config.name}.{name}")
    yield from map(import_module, configuration().get("IMPORTS", ()))
