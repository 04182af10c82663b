"""From `MODULE:APP` to the App."""

import importlib
import os
import sys
import sysconfig
import traceback
from types import ModuleType

from ..app import App
from ..core.errors import ArgumentError, Error, suggest
from ..core.tracebacks import is_users

_FORM = (
    "Start in your project's directory, and name the app as MODULE:APP, such as myproject.jobs:app"
)


def load_app(path: str) -> App:
    """Import the app, with the current directory on the import path."""
    written, _, attribute = path.partition(":")
    module = _import(written)
    apps = [key for key, value in vars(module).items() if isinstance(value, App)]
    attribute = attribute or (apps[0] if len(apps) == 1 else "app")
    app = getattr(module, attribute, None)
    if isinstance(app, App):
        return app
    found = "does not exist" if app is None else f"is a {type(app).__name__}, not a sidework App"
    where = getattr(module, "__file__", None) or module.__name__
    cure = (
        suggest(attribute, apps)
        if apps
        else f"Make one at the top level of {where}, with app = sidework.App()."
    )
    raise ArgumentError(f"{module.__name__}:{attribute} {found}. {cure}")


def _import(written: str) -> ModuleType:
    """A module by its name, or by its file's path from the current directory."""
    if (here := os.getcwd()) not in sys.path:
        sys.path.insert(0, here)
    name = os.path.normpath(written).removesuffix(".py").replace(os.sep, ".")
    if not name or name.startswith("."):
        raise ArgumentError(f"{written!r} names no module below the current directory. {_FORM}.")
    if name in sys.modules and name in sys.stdlib_module_names and os.path.exists(f"{name}.py"):
        raise ArgumentError(
            f"{name}.py has the name of one of Python's own modules, which hides it. Rename the file."
        )
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The app is there, and lacks something of its own.
        raise ArgumentError(
            f"There is no module {name!r} in {here} or on the import path. {_FORM}."
        ) from None


def explain_failure(error: BaseException) -> str:
    """Why an app did not start: a sentence if sidework knows the cause, and else the traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_users(frame.filename) and "importlib" not in frame.filename
    ]
    if isinstance(error, Error):
        own = [
            frame
            for frame in frames
            if not frame.filename.startswith(sysconfig.get_path("stdlib") + os.sep)
        ]
        return f"{error} ({own[-1].filename}, line {own[-1].lineno})" if own else str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list(frames)
    return "The app did not start.\n" + "".join(report.format()).rstrip()
