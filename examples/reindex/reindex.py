"""Rebuild a search index, row by row. Stop the worker at any time: the next one goes on after the last row done."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import sidework

app = sidework.App()


def articles_after(db: sqlite3.Connection, last_id: int | None) -> Iterator[tuple[int, str]]:
    """Keyset paging: rows that come or go meanwhile shift nothing."""
    query = "SELECT id, body FROM articles WHERE id > ? ORDER BY id LIMIT 500"
    while page := db.execute(query, [last_id or 0]).fetchall():
        yield from page
        last_id = page[-1][0]


@app.job(keep_result=3600)
def reindex(path: Path) -> int:
    job = sidework.current()
    # Each statement commits by itself, so a row is really done by the time that its checkpoint says so.
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = NORMAL")
        (highest,) = db.execute("SELECT max(id) FROM articles").fetchone()
        for id, body in job.each(partial(articles_after, db), cursor=lambda row: row[0]):
            # REPLACE, since a crash repeats the last few rows.
            db.execute("REPLACE INTO search (rowid, body) VALUES (?, ?)", [id, body])
            job.progress(id, highest)
        return int(db.execute("SELECT count(*) FROM search").fetchone()[0])


def create_sample(path: Path, count: int) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE IF NOT EXISTS articles (id INTEGER PRIMARY KEY, body TEXT)")
        db.execute("CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(body)")
        db.executemany(
            "REPLACE INTO articles VALUES (?, ?)",
            ((n, f"Article {n}") for n in range(1, count + 1)),
        )


def main(path: Path, count: int) -> None:
    create_sample(path, count)
    handle = reindex.enqueue(path)
    while True:
        with suppress(TimeoutError):
            return print(f"{handle.result(timeout=1)} articles are indexed")
        print(handle.status(), handle.progress() or "")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
