"""Rebuilds a search index, row by row.

You can stop the worker at any time. The next worker resumes after the last finished row.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import sidework

app = sidework.App()


def articles_after(db: sqlite3.Connection, last_id: int | None) -> Iterator[tuple[int, str]]:
    """Yield the articles after `last_id`. Paging by id is safe while rows are added or deleted."""
    query = "SELECT id, body FROM articles WHERE id > ? ORDER BY id LIMIT 500"
    while page := db.execute(query, [last_id or 0]).fetchall():
        yield from page
        last_id = page[-1][0]


@app.job(keep_result=3600)
def reindex(path: Path) -> int:
    """Index every article, and return the number of rows in the index."""
    job = sidework.current()
    # Use autocommit, so that each row is committed before the checkpoint that follows it.
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = NORMAL")
        (highest,) = db.execute("SELECT max(id) FROM articles").fetchone()
        for id, body in job.each(partial(articles_after, db), cursor=lambda row: row[0]):
            # REPLACE, since a crash repeats the last few rows.
            db.execute("REPLACE INTO search (rowid, body) VALUES (?, ?)", [id, body])
            job.progress(id, highest)
        return int(db.execute("SELECT count(*) FROM search").fetchone()[0])


def create_sample(path: Path, count: int) -> None:
    """Create the tables, and `count` sample articles."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE IF NOT EXISTS articles (id INTEGER PRIMARY KEY, body TEXT)")
        db.execute("CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(body)")
        db.executemany(
            "REPLACE INTO articles VALUES (?, ?)",
            ((n, f"Article {n}") for n in range(1, count + 1)),
        )


def main(path: Path, count: int) -> None:
    """Enqueue the job, and print its progress until it has finished."""
    create_sample(path, count)
    handle = reindex.enqueue(path)
    while True:
        try:
            indexed = handle.result(timeout=1)
        except TimeoutError:
            print(handle.status(), handle.progress() or "")
        else:
            print(f"{indexed} articles are indexed")
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
