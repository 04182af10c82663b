"""Writes docs/reference.md from the public names' docstrings: `python -m tests.reference`."""

import importlib
import inspect
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
MODULES = (
    "sidework",
    "sidework.admin",
    "sidework.testing",
    "sidework.web",
    "sidework.contrib.otel",
    "sidework.contrib.sqlalchemy",
)
HEAD = """\
# Reference

Every public name, with the start of its docstring: `help()` and your editor have the rest, and the types. A method
marked † has a twin for async code, named with an `a` in front. Django's names are in [Django](django.md).
"""


def signature(thing, skip_first=False):
    parts, starred = [], False
    for each in list(inspect.signature(thing).parameters.values())[skip_first:]:
        if each.kind is each.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parts.append(stars + each.name + ("" if each.default is each.empty else "=…"))
    return f"({', '.join(parts)})"


def summary(name, thing):
    assert thing.__doc__, f"{name} has no docstring"
    return " ".join(inspect.cleandoc(thing.__doc__).partition("\n\n")[0].split())


def members(kind):
    public = {name: each for name, each in vars(kind).items() if not name.startswith("_")}
    for name, each in public.items():
        label = f"{kind.__name__}.{name}"
        if isinstance(each, property):
            yield f"- `.{name}`: {summary(label, each)}"
        elif inspect.isfunction(each):
            text = summary(label, each)
            if not (name.startswith("a") and name[1:] in public):
                yield f"- `.{name}{signature(each, skip_first=True)}`{' †' * (f'a{name}' in public)}: {text}"


def render():
    lines = [HEAD]
    for module in map(importlib.import_module, MODULES):
        lines.append(f"## `{module.__name__}`\n")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isfunction(thing):
                lines.append(f"**`{name}{signature(thing)}`**: {summary(name, thing)}\n")
            elif inspect.isclass(thing):
                fields = ", ".join(f"`{field}`" for field in getattr(thing, "__struct_fields__", ()))
                lines.append(f"**`{name}`**: {summary(name, thing)}{f' Fields: {fields}.' * bool(fields)}\n")
                if found := list(members(thing)):
                    lines.append("\n".join(found) + "\n")
            else:
                lines.append(f"**`{name}`**: a constant or a type; see [the admin API](admin.md).\n")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
