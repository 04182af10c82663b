"""From `MODULE:APP` to the App."""

import importlib
import os
import sys
import sysconfig
import traceback

from ..app import App
from ..core.errors import ArgumentError, Error, suggest
from ..core.failures import is_users

_FORM = "Name the app as MODULE:APP, such as myproject.jobs:app"


def load_app(path: str) -> App:
    """Import the app, with the current directory on the import path."""
    if (here := os.getcwd()) not in sys.path:
        sys.path.insert(0, here)
    written, _, attribute = path.partition(":")
    name = os.path.normpath(written).removesuffix(".py").replace(os.sep, ".")
    if not name or name.startswith("."):
        raise ArgumentError(f"{path!r} names no module below the current directory. {_FORM}.")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The app is there, and lacks something of its own.
        raise ArgumentError(f"There is no module {name!r} in {here} or on the import path. {_FORM}.") from None
    apps = [key for key, value in vars(module).items() if isinstance(value, App)]
    app = getattr(module, attribute or (apps[0] if len(apps) == 1 else "app"), None)
    if not isinstance(app, App):
        found = "nothing" if app is None else f"a {type(app).__name__}"
        cure = suggest(attribute, apps) if apps else "Make one there with app = sidework.App()."
        raise ArgumentError(f"{name}:{attribute or 'app'} is {found}, not a sidework App. {cure}")
    return app


def explain_failure(error: BaseException) -> str:
    """Why an app did not start: a sentence if sidework knows the cause, and else the traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_users(frame.filename) and "importlib" not in frame.filename
    ]
    if isinstance(error, Error):
        own = [frame for frame in frames if not frame.filename.startswith(sysconfig.get_path("stdlib") + os.sep)]
        return f"{error} ({own[-1].filename}, line {own[-1].lineno})" if own else str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list(frames)
    return "The app did not start.\n" + "".join(report.format()).rstrip()
