import json

import pytest
from click.testing import CliRunner

from sidework.cli import sidework


@pytest.fixture
def cli(server):
    """A function that runs a command in this process, checks its status and returns its output.

    With `--json`, the output is parsed.
    """

    def run(*args, status=0, input=None):
        result = CliRunner().invoke(
            sidework, list(map(str, args)), input=input, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    return run
