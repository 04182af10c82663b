"""A worker's standard streams behave as Python's own do."""

from tests.support import wait_until

JOBS = """
@app.job
def say():
    print("one line")
    sys.stdout.buffer.raw.write(b"raw bytes\\n")
"""


def test_printed_lines_stay_whole_when_python_is_unbuffered(project):
    project.write(JOBS).say.enqueue_many([()] * 200)
    lines = project.burst("-c", 1, env={"PYTHONUNBUFFERED": "1"}).output.splitlines()
    assert (lines.count("one line"), lines.count("raw bytes")) == (200, 200)


def test_a_printed_line_reaches_the_log_file_before_a_crash(project):
    jobs = project.write("@app.job\ndef crash():\n    print('last words')\n    os._exit(1)\n")
    jobs.crash.enqueue()
    project.start("-L", "out.log", env={"PYTHONUNBUFFERED": ""})
    log = project.path / "out.log"
    wait_until(lambda: log.exists() and "exited with status 1" in log.read_text())
    assert "last words\n" in log.read_text()
