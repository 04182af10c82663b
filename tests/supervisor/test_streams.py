"""A worker's standard streams behave as Python's own do."""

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
