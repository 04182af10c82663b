"""Reads the YAML config file of `sidework run -C`, which may be an existing sidekiq.yml."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import click
import yaml

from ..core.errors import ArgumentError, suggest
from ..core.settings import weights

_NOT_NEEDED = "sidework does not need it"
# Sidekiq's keys that mean nothing here, with what to do instead.
_IGNORED_KEYS = {
    "require": "the app is named on the command line",
    "max_retries": "set retry= on each job",
    "dead_max_jobs": "set App(max_dead=...)",
    "dead_timeout_in_seconds": "set App(keep_dead=...)",
    "capsules": "their queues are not served; start a `sidework run` for each capsule",
    "strict": "queues without weights are served in strict order",
    "environment": "choose it with -e",
    "labels": "use tag",
    "poll_interval_average": _NOT_NEEDED,
    "average_scheduled_poll_interval": _NOT_NEEDED,
    "poll_interval": _NOT_NEEDED,
    "max_iteration_runtime": _NOT_NEEDED,
    "skip_default_job_logging": "use log_level",
    "logged_job_attributes": _NOT_NEEDED,
    "redis_idle_timeout": _NOT_NEEDED,
    "on_complex_arguments": _NOT_NEEDED,
    "index": _NOT_NEEDED,
}
# Patterns that YAML would accept as ordinary text, and the error for each.
_MISTAKES = {
    rb"<%": "ERB is not run here. Write the value, or set it with a SIDEWORK_* variable.",
    rb"(^|[:-]) *\xc2?\xa0": "it has a no-break space, as text from a web page may. "
    "Type a plain one in its place.",
}
_ALIASES = {"queue": "queues", "log_file": "logfile", "pid_file": "pidfile"}
_USUAL_ENVIRONMENTS = ("development", "test", "staging", "production")


def read_config(
    path: str, environment: str, context: click.Context
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings for an environment, and a warning for each key that is ignored.

    Raises ArgumentError, with the line number, if the file is invalid.
    """
    file = _ConfigFile(path, environment.lower(), context)
    return file.read(), list(file.warnings.values())


class _ConfigFile:
    """Reads the file as YAML nodes and not as values, so that each error can name its line."""

    def __init__(self, path: str, environment: str, context: click.Context) -> None:
        self._path = path
        self._environment = environment
        self._context = context
        self._options = {
            option.name: option
            for option in context.command.params
            if option.name and option.name not in ("app", "config", "environment", "help")
        }
        self.warnings: dict[str, str] = {}

    def read(self) -> dict[str, Any]:
        """Return the top-level settings, overridden by those of the environment's section."""
        root = self._parse()
        if root is None or _is_empty(root):
            return {}
        top_level: dict[str, Any] = {}
        for_environment: dict[str, Any] = {}
        for name, key, node in self._entries(root):
            if not self._is_section(name, node):
                top_level |= self._setting(name, key, node)
                continue
            # Every section is checked, so that a mistake in production's shows in development.
            section = self._read_section(node)
            if name == self._environment.replace("-", "_"):
                for_environment = section
        return top_level | for_environment

    def _is_section(self, name: str, node: yaml.Node) -> bool:
        if name in self._options or name in _IGNORED_KEYS:
            return False
        if isinstance(node, yaml.MappingNode):
            return True
        return _is_empty(node) and name in (*_USUAL_ENVIRONMENTS, self._environment)

    def _read_section(self, section: yaml.Node) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if not _is_empty(section):
            for name, key, node in self._entries(section):
                settings |= self._setting(name, key, node)
        return settings

    def _parse(self) -> yaml.Node | None:
        try:
            data = Path(self._path).read_bytes()
        except OSError as error:
            raise ArgumentError(
                f"The config file {self._path} cannot be read: {error.strerror}. Check -C."
            ) from None
        for number, line in enumerate(data.replace(b"\0", b"").splitlines()):
            without_comment = re.sub(rb"(^|\s)#.*", b"", line)
            for pattern, problem in _MISTAKES.items():
                if re.search(pattern, without_comment):
                    self._fail(number, problem)
        try:
            node: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            hint = (
                " Indent with spaces."
                if "\\t" in str(error.problem)
                else " Check the indentation and the quotes."
            )
            self._fail(
                error.problem_mark.line if error.problem_mark else 0,
                f"not valid YAML: {error.problem}.{hint}",
            )
        except (yaml.YAMLError, RecursionError):
            raise ArgumentError(
                f"{self._path} is not YAML in a known encoding. Save it as UTF-8."
            ) from None
        return node

    def _entries(
        self, mapping: yaml.Node, depth: int = 0
    ) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
        """Yield the normalized name, the key and the value of each entry, merged ones first."""
        if not isinstance(mapping, yaml.MappingNode) or depth > 20:
            self._fail(
                mapping, "expected settings, each as `name: value` with a space after the colon."
            )
        lines: dict[str, int] = {}
        for key, node in sorted(mapping.value, key=lambda pair: pair[0].value != "<<"):
            if key.value == "<<":
                for merged in reversed(_as_list(node)):
                    yield from self._entries(merged, depth + 1)
                continue
            name = re.sub(r"[-\s]", "_", self._text(key).lower())
            name = _ALIASES.get(name, name)
            if name in lines:
                self._fail(key, f"{name} is already set on line {lines[name]}. Remove one of them.")
            lines[name] = key.start_mark.line + 1
            yield name, key, node

    def _setting(self, name: str, key: yaml.Node, node: yaml.Node) -> dict[str, Any]:
        if name in _IGNORED_KEYS:
            line = key.start_mark.line + 1
            self.warnings.setdefault(
                name, f"{self._path}, line {line}: {name} is ignored: {_IGNORED_KEYS[name]}."
            )
            return {}
        if name not in self._options:
            self._fail(key, f"unknown key {name!r}. {suggest(name, self._options)}")
        if _is_empty(node):
            return {}
        if name == "queues":
            return {name: self._queues(node)}
        text = self._text(node)
        if name in ("tag", "health"):
            text = node.value  # A leading colon is part of these values.
        try:
            return {name: self._options[name].type.convert(text, None, self._context)}
        except click.BadParameter as error:
            self._fail(node, f"{name}: {error.message}")

    def _queues(self, node: yaml.Node) -> list[Any]:
        items: list[Any] = []
        for item in _as_list(node):
            if isinstance(item, yaml.MappingNode):
                items += [(self._text(name), self._text(weight)) for name, weight in item.value]
            elif isinstance(item, yaml.SequenceNode):
                items.append([self._text(part) for part in item.value])
            else:
                items.append(self._text(item))
            try:
                weights(items)
            except ArgumentError as error:
                self._fail(item, str(error))
        return items

    def _text(self, node: yaml.Node) -> str:
        """Return a scalar as it was typed, without the colon that makes it a Ruby symbol."""
        if not isinstance(node, yaml.ScalarNode):
            self._fail(node, "expected a single value here, not a list or a section.")
        return str(node.value).strip().removeprefix(":")

    def _fail(self, place: yaml.Node | int, problem: str) -> NoReturn:
        line = place if isinstance(place, int) else place.start_mark.line
        raise ArgumentError(f"{self._path}, line {line + 1}: {problem}") from None


def _as_list(node: yaml.Node) -> list[yaml.Node]:
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def _is_empty(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")
