import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.support import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_order_is_charged_once_though_analytics_fails(project):
    shutil.copytree(EXAMPLES / "orders", project.path, dirs_exist_ok=True)
    workers = project.start(app="orders:app")
    script = project.spawn(sys.executable, "orders.py")
    assert script.wait(30) == 0
    assert "amount=Decimal('19.90')" in script.output
    assert workers.stop() == 0
    assert "analytics is down" in workers.output
    assert [
        workers.output.count(deed)
        for deed in ("reserved", "charged 19.90", "emailed", "tracked order")
    ] == [1] * 4


def test_a_reindex_goes_on_after_a_deploy(project, redis):
    shutil.copytree(EXAMPLES / "reindex", project.path, dirs_exist_ok=True)
    script = project.spawn(sys.executable, "reindex.py", "articles.db", 20_000)
    wait_until(lambda: redis.llen("queue:default"))
    with closing(sqlite3.connect(project.path / "articles.db", isolation_level=None)) as db:
        workers = project.start(app="reindex:app")
        wait_until(lambda: db.execute("SELECT count(*) FROM search").fetchone()[0])
        assert workers.stop() == 0
        (done,) = db.execute("SELECT count(*) FROM search").fetchone()
        assert done < 20_000
        db.execute("UPDATE articles SET body = 'edited'")
        project.burst(app="reindex:app", timeout=60)
        assert db.execute("SELECT count(*) FROM search('edited')").fetchone() == (20_000 - done,)
    assert script.wait() == 0
    assert script.output.endswith("20000 articles are indexed\n")
