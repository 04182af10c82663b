"""A Griffe extension that limits the reference to sidework's public API.

Griffe reads source for mkdocstrings. From source alone it would miss the names that load lazily
and the methods that a decorator makes, and it would show the modules that define each name. This
extension imports the public modules and replaces Griffe's tree with what a user can reach there.
"""

import importlib
import inspect
import re
import typing
from functools import cache, cached_property

import django.conf
import griffe

MODULES = (
    "sidework",
    "sidework.admin",
    "sidework.testing",
    "sidework.web",
    "sidework.contrib.django",
    "sidework.contrib.otel",
    "sidework.contrib.sqlalchemy",
)
DJANGO_NAMES = ("app", "Backend", "each", "aeach")  # That module has no __all__.

# These members have no underscore only because other modules of sidework use them.
INTERNAL = {
    "App": {"definitions", "hooks", "middleware", "producer", "queues", "schedules"},
    "ArgumentError": {"unresolved_annotation"},
    "Call": {"body", "envelope", "template", "ties"},
    "Outbox": {"follow", "hold"},
    "Record": {"definition", "raw"},
    "Unavailable": {"is_unreachable", "may_have_run", "reason"},
}
# Django calls the members of these classes, and documents them.
MEMBERS_HIDDEN = {"Backend"}
# The reference shows a constructor only if users call it.
CONSTRUCTED_BY_USERS = {
    *("App", "Concurrency", "Rate", "Snooze", "Unique", "Worker"),
    *("Admin", "Jobs", "Outbox", "Server"),
}
# This parameter exists to raise a clear error for a misspelt option.
HIDDEN_PARAMETER = "misspelt"
# An imported value has no docstring of its own.
VALUES = {
    "app": "The project's `App`, as the `SIDEWORK` setting describes it.",
    "BOUNDS": "The upper bounds, in seconds, of the buckets in which job durations are counted.",
    "STATES": "Every `State`.",
    "State": "The type of the first argument of `admin.jobs`.",
}
PARAMETER_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: griffe.ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: griffe.ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: griffe.ParameterKind.var_keyword,
}


class PublicAPI(griffe.Extension):
    """Replaces the members of the `sidework` package with its public modules and names."""

    def on_package(self, *, pkg, **kwargs):
        if not django.conf.settings.configured:
            django.conf.settings.configure(INSTALLED_APPS=["sidework.contrib.django"])
            django.setup()
        contents = {}
        for path in MODULES:
            names = public_names(path)
            contents[path] = [describe(name, value, pkg) for name, value in names.items()]
        pkg.members.clear()
        for path, members in contents.items():
            module = pkg
            for part in path.split(".")[1:]:
                if part not in module.members:
                    module.set_member(part, griffe.Module(part, filepath=pkg.filepath))
                module = module.members[part]
            module.docstring = docstring(importlib.import_module(path).__doc__)
            module.exports = [member.name for member in members]
            module.imports.clear()
            for member in members:
                module.set_member(member.name, member)


@cache
def public_names(path):
    """Return the public names of a module, with their values."""
    module = importlib.import_module(path)
    names = DJANGO_NAMES if path == "sidework.contrib.django" else module.__all__
    return {name: getattr(module, name) for name in names}


def describe(name, value, source):
    """Return the Griffe object for a public name. `source` is the package as Griffe read it."""
    if inspect.isclass(value):
        return describe_class(name, value, source)
    if inspect.isfunction(value):
        return describe_function(name, value)
    text = VALUES[name] + listing("Values", typing.get_args(value))
    return griffe.Attribute(name, docstring=docstring(text))


def describe_class(name, cls, source):
    """Return a class with its constructor, fields, properties and methods."""
    result = griffe.Class(name, docstring=docstring(required_doc(name, cls)))
    if issubclass(cls, BaseException):
        result.bases = [base.__name__ for base in cls.__bases__ if is_public_type(base)]
    if name in MEMBERS_HIDDEN:
        return result
    if name in CONSTRUCTED_BY_USERS:
        parameters = describe_parameters(cls.__init__)
        result.set_member("__init__", griffe.Function("__init__", parameters=parameters))
        result.docstring.value += keyword_options(cls.__init__)

    definition = source.modules_collection[f"{cls.__module__}.{cls.__qualname__}"]
    fields = []  # A field with no docstring is only named.
    for member in dict.fromkeys([*definition.attributes, *vars(cls)]):
        if member.startswith("_") or member in INTERNAL.get(name, ()):
            continue
        if any(member in vars(base) for base in cls.__mro__[1:] if issubclass(base, Exception)):
            continue  # An error's entry does not repeat the fields of its base class.
        value = vars(cls).get(member)
        if inspect.isfunction(value):
            result.set_member(member, describe_method(member, value, cls))
        elif isinstance(value, property | cached_property):
            text = required_doc(f"{name}.{member}", value)
            result.set_member(member, griffe.Attribute(member, docstring=docstring(text)))
        elif is_public_type(type(value)):  # Otherwise it only raises a hint, as `App.task` does.
            field = definition.attributes.get(member)
            if field and field.docstring:
                text = field.docstring.value
                result.set_member(member, griffe.Attribute(member, docstring=docstring(text)))
            else:
                fields.append(member)
    result.docstring.value += listing("Fields", fields)
    return result


def describe_method(name, function, cls):
    """Return a method. The async version of a method refers to the sync one for its text."""
    method = describe_function(name, function)
    method.parameters = griffe.Parameters(*list(method.parameters)[1:])
    sync_name = name.removeprefix("a")
    if sync_name != name and getattr(vars(cls).get(sync_name), "__doc__", "") == function.__doc__:
        method.docstring = docstring(f"The async version of `{sync_name}`.")
    return method


def describe_function(name, function):
    """Return a function with its parameters and docstring."""
    text = required_doc(name, function) + keyword_options(function)
    parameters = describe_parameters(function)
    result = griffe.Function(name, parameters=parameters, docstring=docstring(text))
    if inspect.iscoroutinefunction(function):
        result.labels.add("async")
    return result


def describe_parameters(function):
    """Return the parameters of a function, without their types, many of which are internal."""
    parameters = griffe.Parameters()
    for name, parameter in inspect.signature(function).parameters.items():
        if name != HIDDEN_PARAMETER:
            kind = PARAMETER_KINDS[parameter.kind]
            parameters.add(griffe.Parameter(name, kind=kind, default=default_text(parameter)))
    return parameters


def default_text(parameter):
    """Return a parameter's default as source, or `...` if it is an internal object."""
    if parameter.default is parameter.empty:
        return None
    text = re.sub(r"^datetime\.", "", repr(parameter.default))
    return text if is_public_type(type(parameter.default)) and "<" not in text else "..."


def is_public_type(cls):
    """Return whether a class belongs to the public API or to another package."""
    if not cls.__module__.startswith("sidework"):
        return True
    return any(public_names(path).get(cls.__name__) is cls for path in MODULES)


def keyword_options(function):
    """Return a paragraph that lists the keys of `**options`, if a TypedDict declares them."""
    for overload in [function, *typing.get_overloads(function)]:
        for name, parameter in inspect.signature(overload).parameters.items():
            if typing.get_origin(parameter.annotation) is typing.Unpack:
                (options,) = typing.get_args(parameter.annotation)
                return listing(name.capitalize(), options.__annotations__)
    return ""


def listing(label, names):
    """Return a paragraph such as "Options: `queue`, `retry`.", or nothing if there are no names."""
    quoted = ", ".join(f"`{name}`" for name in names)
    return f"\n\n{label}: {quoted}." if quoted else ""


def required_doc(name, value):
    """Return the docstring of a public object, which must have one."""
    if not value.__doc__:
        raise ValueError(f"{name} is public, so it needs a docstring")
    return inspect.cleandoc(value.__doc__)


def docstring(text):
    return griffe.Docstring(text) if text else None
