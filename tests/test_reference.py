"""The API reference has every public name, and no internal one."""

import importlib
import inspect
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from types import FunctionType

import pytest

from docs.extensions.public_api import DJANGO_NAMES, INTERNAL, MODULES

ROOT = Path(__file__).parent.parent
DJANGO = "sidework.contrib.django"


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    """The reference page, built alone with the site's own configuration."""
    folder = tmp_path_factory.mktemp("reference")
    config = (ROOT / "mkdocs.yml").read_text()
    config = re.sub(r"(?m)^exclude_docs:.*", r'exclude_docs: "*\\n!reference.md"', config)
    build = [sys.executable, "-m", "mkdocs", "build", "-q", "-f", "-", "-d", folder]
    subprocess.run(build, input=config, text=True, cwd=ROOT, check=True)
    return (folder / "reference.html").read_text()


def public_paths():
    """Return the dotted path of each public name, and of each public method and property."""
    paths = {f"{DJANGO}.{name}" for name in DJANGO_NAMES}
    for module in map(importlib.import_module, set(MODULES) - {DJANGO}):
        for name in module.__all__:
            value = getattr(module, name)
            paths.add(f"{module.__name__}.{name}")
            for member, kind in vars(value).items() if inspect.isclass(value) else ():
                is_public = not member.startswith("_") and member not in INTERNAL.get(name, ())
                if is_public and isinstance(kind, FunctionType | property | cached_property):
                    paths.add(f"{module.__name__}.{name}.{member}")
    return paths


def test_the_reference_has_every_public_name_and_no_internal_path(html):
    headings = set(re.findall(r'<h\d id="(sidework[\w.]*)"', html))
    assert public_paths() - headings == set()
    assert "sidework.admin.Admin.astats" in headings
    assert "Fields: <code>date</code>, <code>processed</code>, <code>failed</code>." in html
    assert "<code>producer</code>" not in html
    assert "<code>send_task</code>" not in html
    assert {name for name in headings if name.endswith(".reached")} == {"sidework.Error.reached"}

    mentioned = set(re.findall(r"\bsidework(?:\.\w+)+", html))
    assert mentioned - headings == {f"{DJANGO}.urls"}
    assert "src/sidework" not in html


def test_every_module_that_exports_names_is_in_the_reference():
    exporting = set()
    for path in (ROOT / "src" / "sidework").rglob("*.py"):
        if re.search(r"(?m)^\s*__all__ = ", path.read_text()):
            parts = path.relative_to(ROOT / "src").with_suffix("").parts
            exporting.add(".".join(parts).removesuffix(".__init__"))
    # Internal Django and transaction modules use __all__ to re-export names for type checkers.
    exporting = {name for name in exporting if not re.search(r"\.(django|transactions)", name)}
    assert exporting == set(MODULES) - {DJANGO}
