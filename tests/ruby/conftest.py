import json
import os
import subprocess
from pathlib import Path

import pytest

APP = Path(__file__).with_name("app.rb")


@pytest.fixture
def ruby(server):
    """`ruby(code)` runs Ruby, with app.rb and the test's server, and returns its value."""

    def run(code):
        script = f"value = begin\n{code}\nend\nputs JSON.generate([value])"
        environment = os.environ | {"REDIS_URL": server.url, "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"}
        done = subprocess.run(
            ["ruby", "-r", APP, "-e", script], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])[0]

    return run


@pytest.fixture
def sidekiq(project):
    """`sidekiq()` starts a Ruby worker on the queue "ruby"."""
    return lambda: project.spawn(
        "sidekiq", "-r", APP, "-q", "ruby", "-c", "1", env={"LC_ALL": "C.UTF-8"}
    )
