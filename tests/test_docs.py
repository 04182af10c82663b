"""The manual's examples run, and its links lead somewhere."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

from tests import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return [textwrap.dedent(block) for block in re.findall(r"(?ms)^ *```python\n(.*?)^ *```$", page.read_text())]


def excerpt_of(block):
    """The file that a block names in its first line, if it is taken from an example."""
    return (named := re.match(r"# (examples/\S+)\n", block)) and ROOT / named[1]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, project):
    for block in filter(excerpt_of, blocks(page)):
        source = [line.strip() for line in excerpt_of(block).read_text().splitlines()]
        assert [line for line in block.splitlines()[1:] if line.strip() not in ("", "...", *source)] == []
    script = project.path / "jobs.py"
    script.write_text("\n\n".join(block for block in blocks(page) if not excerpt_of(block)))
    command = project.spawn(sys.executable, script)
    assert command.wait(60) == 0, command.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^ *```.*?^ *```$|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], target


def test_the_reference_has_every_public_name():
    assert reference.PAGE.read_text() == reference.render(), "Run: python -m tests.reference"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
