"""The source of the app that most of the supervisor's tests run."""

import textwrap

JOBS = """
import ctypes

def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)

def hold_the_gil_forever():
    while True:
        hold_the_gil(600)

for event in ("startup", "quiet", "shutdown"):
    app.on(event)(lambda event=event: record(event))

@app.job
def quick(value=None):
    record("quick", value)

@app.job(retry=0)
def held(value=None, gate="gate"):
    record("began", value, attempt=sidework.current().attempt)
    hold(gate)
    record("ended", value)

@app.job(retry=0)
async def aheld(value=None):
    record("began", value, attempt=sidework.current().attempt)
    await ahold()
    record("ended", value)

@app.job
def hog():
    record("began", "hog")
    hold_the_gil_forever()
"""

SLOW_IMPORT = """
if os.environ.get("TEST_PROJECT"):
    record("importing")
    hold("import")
"""


def write_jobs_with(project, source, **options):
    """Writes the sample app with `source` added to it, and returns the module."""
    return project.write(JOBS + textwrap.dedent(source), **options)
