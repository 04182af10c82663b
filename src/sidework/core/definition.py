"""The definition of a job, which both enqueuing and workers use."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..serialization.arguments import Signature
from . import callables
from .errors import ArgumentError, allow_unresolved_annotations
from .options import Options

TieMaker = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]
"""A function from a call's `(args, kwargs)` to one feature's tie."""


class Definition:
    """A job's function with its options and its signature."""

    def __init__(self, fn: Callable[..., Any], options: Options) -> None:
        if callables.is_generator(fn):
            raise ArgumentError(
                f"{options.name} is a generator, so calling it does no work. Remove the yield."
            )
        if callables.is_unbound_method(fn):
            raise ArgumentError(
                f"{fn.__qualname__} is a method, and its instance cannot be sent to a worker. "
                "Make the job a function outside the class that takes an id and calls the method."
            )
        self.fn = fn
        self.options = options
        self.name = options.name
        self.is_async = callables.is_async(fn)
        self.signature = Signature(self.name, fn)
        self.uses_features = bool(options.features)  # Workers test only this for a plain job.
        self.tie_makers: dict[str, TieMaker] = {}  # By kind: ties that depend on the arguments.
        self.on_dead: list[Callable[..., Any]] = []
        with allow_unresolved_annotations():  # It may name a class further down the module.
            self.signature.check()

    @property
    def parameters(self) -> list[str]:
        """The names of the positional parameters. The name of `*args` keeps its star."""
        names = []
        for parameter in self.signature.inspected.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                names.append(f"*{parameter.name}")
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                names.append(parameter.name)
        return names


def default_name(fn: Callable[..., Any]) -> str:
    """Return `module.function`. A script is named as it would be if it were imported."""
    if getattr(fn, "__name__", "<lambda>") == "<lambda>":
        raise ArgumentError(f"{fn!r} has no name to find it by. Give the job one with name=.")
    module = fn.__module__
    if module in ("__main__", "__mp_main__"):
        module = _importable_name(module)
    return f"{module}.{fn.__name__}"


def _importable_name(main_name: str) -> str:
    """Return the name under which the main module could be imported."""
    main = sys.modules[main_name]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file = getattr(main, "__file__", None)
    if not file:
        return main_name
    path = Path(file).resolve()
    parts = [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)
