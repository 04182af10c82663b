"""The tutorial works when a reader follows it from top to bottom."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

from tests.support import wait_until

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.md"


class Reader:
    """Saves the tutorial's files, types its commands and looks for the output that it promises."""

    def __init__(self, project):
        self.project = project
        self.terminals = {}  # The commands that are left running, by program.
        self.last_command = None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.web_port = listener.getsockname()[1]

    def save(self, block):
        """Write a block to the file that its first line names."""
        name, continued = re.match(r"# ([\w.]+)(, continued)?\n", block).groups()
        path = self.project.path / name
        if not continued:
            path.write_text(block)
            return
        dev = self.terminals["sidework"]
        workers_before = dev.output.count("Ready")
        path.write_text(f"{path.read_text()}\n\n{block}")
        dev.wait_for_log("Ready", workers_before + 1)

    def type(self, script):
        """Run a command to its end, or until it is ready if it is a server."""
        script = script.replace("8000", str(self.web_port))
        if script.startswith("sidework dev"):
            self.terminals["sidework"] = self._shell(f"exec {script}").wait_for_log("Ready")
        elif script.startswith("flask"):
            self.terminals["flask"] = self._shell(f"exec {script}").wait_for_log("Running on")
        else:
            self.last_command = self._shell(script)
            assert self.last_command.wait() == 0, self.last_command.output

    def expect(self, text):
        """Wait until the text is in a terminal or in the workers' log."""
        log = self.project.path / "workers.log"

        def is_shown():
            outputs = [command.output for command in (self.last_command, *self.terminals.values())]
            return text in "".join(outputs) or (log.exists() and text in log.read_text())

        wait_until(is_shown, what=repr(text))

    def press_ctrl_c(self):
        for command in self.terminals.values():
            command.signal(signal.SIGINT, group=True)
            assert command.wait() == 0, command.output

    def _shell(self, script):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = {"PATH": path, "SIDEWORK_WEB_PORT": "0", "no_proxy": "127.0.0.1"}
        env["PYTHONUNBUFFERED"] = ""  # The reader has not set it.
        return self.project.spawn("sh", "-ec", script, env=env)


def test_the_tutorial_works_from_top_to_bottom(project, server, start_server):
    # The test's own environment stands in for the first section. CI checks installs separately.
    text = TUTORIAL.read_text()
    text = text[text.index("## Write a job") :]
    steps = re.findall(r"(?ms)^```(\w+)\n(.*?)^```$|^(Press Ctrl-C)", text)
    reader = Reader(project)
    pidfile = project.path / "workers.pid"
    server.stop()  # The reader has no Redis at first, so `sidework dev` starts one.
    try:
        for language, block, ctrl_c in steps:
            if ctrl_c:
                reader.press_ctrl_c()
                project.url = start_server().url
            elif language == "sh":
                reader.type(block)
                if block == "sidework periodic\n":
                    reader.expect("0 9 * * MON")
            elif language == "text":
                reader.expect(block.strip())
            else:
                reader.save(block)
        assert "order 3" in (project.path / "workers.log").read_text()
        assert not pidfile.exists()
    finally:
        if pidfile.exists():
            os.kill(int(pidfile.read_text()), signal.SIGTERM)
            wait_until(lambda: not pidfile.exists())
