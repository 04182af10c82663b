"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import signal
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

import sidework
from sidework.cli.run import run
from tests.support import wait_until

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return list(
        map(textwrap.dedent, re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```$", page.read_text()))
    )


def shell(project, script, **env):
    """Run lines of the manual as one does with the virtual environment active."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return project.spawn("sh", "-ec", script, env={"PATH": path, **env})


def excerpt_of(block):
    """The file that a block names in its first line, if it is taken from an example."""
    return (named := re.match(r"# (examples/\S+)\n", block)) and ROOT / named[1]


# The tutorial is made of several files, and has a test of its own.
SCRIPT_PAGES = [page for page in PAGES if blocks(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", SCRIPT_PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, project):
    for block in filter(excerpt_of, blocks(page)):
        source = [line.strip() for line in excerpt_of(block).read_text().splitlines()]
        assert [
            line for line in block.splitlines()[1:] if line.strip() not in ("", "...", *source)
        ] == []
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
            assert anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ], target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    unlisted = [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]
    assert unlisted == ["index.md"]  # The site's home page repeats the README.


def test_the_command_lines_that_start_workers_are_accepted():
    text = "\n".join(page.read_text() for page in [*PAGES, *ROOT.glob("examples/*/README.md")])
    lines = re.findall(r"\bsidework run (\S+:[^`#&|\n]*)", text)
    lists = re.findall(
        r'(?m)\["?sidework"?, "?run"?, (.*)\]$', text
    )  # Docker's and Kubernetes's form.
    assert lines and lists
    for words in [*map(shlex.split, lines), *(yaml.safe_load(f"[{each}]") for each in lists)]:
        run.make_context("run", words)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name
)
def test_yaml_examples_parse(page):
    assert all(map(yaml.safe_load, blocks(page, "yaml")))


def test_the_table_of_flags_has_every_flag_and_its_key():
    text = (ROOT / "docs/workers.md").read_text()
    table = text[text.index("| Flag |") : text.index("A variable is")]
    for option in run.params[1:]:
        assert f"`{option.name}`" in table and any(f"`{flag}" in table for flag in option.opts), (
            option.name
        )


def test_the_config_file_of_the_manual_starts_a_pool(project):
    [config] = blocks(ROOT / "docs/workers.md", "yaml")
    (project.path / "sidework.yml").write_text(config)
    project.write("")
    pool = project.start("-C", "sidework.yml", "-e", "production", "-p", 1)
    assert pool.wait_for_log("queues: critical,3 default,1").stop() == 0


def test_the_readmes_first_screen_gets_a_job_running(project, server):
    (project.path / "jobs.py").write_text(blocks(PAGES[0])[0])
    _install, worker, producer = blocks(PAGES[0], "sh")[0].splitlines()
    server.stop()
    dev = shell(project, f"exec {worker}", SIDEWORK_WEB_PORT="0").wait_for_log("Ready", timeout=60)
    assert shell(project, producer).wait() == 0
    assert dev.wait_for_log("Hello, world").stop() == 0


def test_the_deploy_scripts_bring_new_code_to_work(project):
    def ship(version):
        project.write(
            f"@app.job\ndef version():\n    record('version', {version})", name="next", load=False
        )
        return "git() { mv next.py jobs.py; }; pip() { rm -rf __pycache__; }\n"

    def run_a_job(script):
        command = shell(project, script)
        assert command.wait(60) == 0, command.output
        sidework.App().push("jobs.version")

    two_step, rolling = blocks(ROOT / "docs/deploy.md", "sh")
    pidfile, log = project.path / "workers.pid", project.path / "workers.log"
    try:
        run_a_job(ship(1) + "git pull\n" + two_step.splitlines()[-1])
        project.wait_for("version")
        run_a_job(ship(2) + two_step)
        project.wait_for("version", 2)
        assert shell(project, ship(3) + "git pull; pip install\n" + rolling).wait() == 0
        wait_until(lambda: log.read_text().count("Stopped") == 2)
        run_a_job("")
        assert [entry.value for entry in project.wait_for("version", 3)] == [1, 2, 3]
    finally:
        if pidfile.exists():
            os.kill(int(pidfile.read_text()), signal.SIGTERM)
            wait_until(lambda: not pidfile.exists())


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`([a-z_/]+(?:\.py|\.lua|/))`", (ROOT / page).read_text())
    assert paths
    for path in paths:
        assert (ROOT / path).exists() or (ROOT / "src/sidework" / path).exists(), path
