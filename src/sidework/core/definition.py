"""A registered job, as enqueuing and workers both see it."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..serialization.arguments import Signature
from . import callables
from .errors import ArgumentError, allow_unresolved_annotations
from .options import Options

TieMaker = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]


class Definition:
    """A function with its options."""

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
        self.fn, self.options, self.name = fn, options, options.name
        self.is_async = callables.is_async(fn)
        self.signature = Signature(self.name, fn)
        self.uses_features = bool(options.features)
        self.tie_makers: dict[str, TieMaker] = {}  # By kind: ties that depend on the arguments.
        self.on_dead: list[Callable[..., Any]] = []
        with allow_unresolved_annotations():  # It may name a class further down the module.
            self.signature.check()

    @property
    def parameters(self) -> list[str]:
        """The names of the positional parameters. That of `*args` keeps its star."""
        every = self.signature.inspected.parameters.values()
        return [
            "*" * (each.kind is each.VAR_POSITIONAL) + each.name
            for each in every
            if each.kind < each.KEYWORD_ONLY
        ]


def default_name(fn: Callable[..., Any]) -> str:
    """`module.function`, where a script has the name that importing it would give."""
    if getattr(fn, "__name__", "<lambda>") == "<lambda>":
        raise ArgumentError(f"{fn!r} has no name to find it by. Give the job one with name=.")
    module = fn.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if spec := getattr(main, "__spec__", None):
            module = spec.name
        elif file := getattr(main, "__file__", None):
            path = Path(file).resolve()
            module = path.stem
            while ((path := path.parent) / "__init__.py").exists():
                module = f"{path.name}.{module}"
    return f"{module}.{fn.__name__}"
