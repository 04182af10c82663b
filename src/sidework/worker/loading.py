"""Imports an app by its `MODULE:APP` path, and explains why one did not start."""

import importlib
import os
import sys
import sysconfig
import traceback
from types import ModuleType

from ..app import App
from ..core.errors import ArgumentError, Error, suggest
from ..core.tracebacks import is_users

_PATH_HINT = (
    "Start in your project's directory, and name the app as MODULE:APP, such as myproject.jobs:app."
)


def load_app(path: str) -> App:
    """Import the app, with the current directory on the import path. Raises ArgumentError."""
    module_path, _, attribute = path.partition(":")
    module = _import(module_path)
    app_names = [name for name, value in vars(module).items() if isinstance(value, App)]
    if not attribute:
        attribute = app_names[0] if len(app_names) == 1 else "app"
    app = getattr(module, attribute, None)
    if isinstance(app, App):
        return app
    problem = "does not exist" if app is None else f"is a {type(app).__name__}, not a sidework App"
    if app_names:
        hint = suggest(attribute, app_names)
    else:
        file = getattr(module, "__file__", None) or module.__name__
        hint = f"Make one at the top level of {file}, with app = sidework.App()."
    raise ArgumentError(f"{module.__name__}:{attribute} {problem}. {hint}")


def _import(path: str) -> ModuleType:
    """Import a module by its name, or by its file's path from the current directory."""
    directory = os.getcwd()
    if directory not in sys.path:
        sys.path.insert(0, directory)
    name = os.path.normpath(path).removesuffix(".py").replace(os.sep, ".")
    if not name or name.startswith("."):
        raise ArgumentError(f"{path!r} names no module below the current directory. {_PATH_HINT}")
    if name in sys.modules and name in sys.stdlib_module_names and os.path.exists(f"{name}.py"):
        raise ArgumentError(
            f"{name}.py has the name of one of Python's own modules, which hides it. "
            "Rename the file."
        )
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The app's module exists, and something that it imports does not.
        raise ArgumentError(
            f"There is no module {name!r} in {directory} or on the import path. {_PATH_HINT}"
        ) from None


def explain_failure(error: BaseException) -> str:
    """Return why an app did not start: a sentence for sidework's own errors, else a traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_users(frame.filename) and "importlib" not in frame.filename
    ]
    if isinstance(error, Error):
        stdlib = sysconfig.get_path("stdlib") + os.sep
        for frame in reversed(frames):
            if not frame.filename.startswith(stdlib):
                return f"{error} ({frame.filename}, line {frame.lineno})"
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list(frames)
    return "The app did not start.\n" + "".join(report.format()).rstrip()
