"""Passwords, TLS, restricted users and mistaken URLs."""

import asyncio
import re
from pathlib import Path

import pytest

import sidework
from sidework import Worker
from tests.support import wait_until
from tests.support.topologies import ClusterGroup, SentinelGroup
from tests.support.workers import run_burst
from tests.topologies.traffic import recording_job

DOCS = Path(__file__).parents[2] / "docs"


def acl_lines(page):
    return [line.split() for line in re.findall(r"(?m)^ACL SETUSER .*", (DOCS / page).read_text())]


def use_everything(app):
    note, ran = recording_job(app)

    @app.job(unique=True, limit=sidework.Concurrency(1), keep_result=60)
    def featured():
        return sum(sidework.current().each([1, 2])) + sidework.current().step("three", lambda: 3)

    with Worker(app):
        note.using(delay=0.05).enqueue("delayed")
        with app.batch(on_success=note.bind("callback")) as batch:
            batch.add(note.bind("member"))
        asyncio.run(note.aenqueue("async"))
        assert featured.enqueue().result(15) == 6
        wait_until(lambda: len(ran) == 4)
        assert app.admin.stats().processes == 1


def test_sentinel_with_tls_and_two_passwords(caplog):
    with SentinelGroup(
        tls=True, password="p@ss/word", sentinel_password="w&tch@er", down_after=30
    ) as group:
        app = sidework.App(group.url)
        use_everything(app)
        group.fail_over()
        app.push("note", [1])
        assert group.client(group.nodes[1]).llen("queue:default") == 1
        for url, hint in [
            (group.url.replace("w%26tch", "wrong"), "sentinel_password"),
            (re.sub("sentinel_password=.*?&", "", group.url), "sentinel_password"),
            (group.url.replace("p%40ss", "wrong"), "user and the password"),
            (group.url.replace("/jobs/", "/other/"), "no service named 'other'"),
        ]:
            with pytest.raises(sidework.Unavailable, match=hint) as raised:
                sidework.App(url).push("note", [1])
            assert not re.search("ss/word|tch@er|%", f"{raised.value} {app!r} {caplog.text}")


def test_a_cluster_with_tls_and_a_password():
    with ClusterGroup(primaries=2, tls=True, password="p@ss/word", down_after=30) as group:
        use_everything(sidework.App(group.url))
        with pytest.raises(sidework.Unavailable, match="user and the password"):
            sidework.App(group.url.replace("p%40ss", "wrong")).push("note", [1])


@pytest.mark.parametrize("group", ["sentinel", "cluster"], indirect=True)
def test_the_documented_users_can_do_everything(group, caplog):
    watcher, in_cluster = acl_lines("scaling.md")
    url = group.url.replace("//", "//sidework:secret@")
    for node in group.nodes:
        for line in [in_cluster] if group.layout == "cluster" else acl_lines("redis.md"):
            group.execute(node, *line)
    if group.layout == "sentinel":
        url += "?sentinel_username=sidework&sentinel_password=secret"
        for sentinel in group.sentinels:
            group.execute(sentinel, *watcher)
    use_everything(sidework.App(url))
    assert {
        entry["object"] for node in group.nodes for entry in group.client(node).acl_log()
    } == set()
    assert "Trying again" not in caplog.text


def test_a_plain_url_on_any_node_of_a_cluster_gets_one_sentence_with_the_right_one(shared_group):
    for node in (group := shared_group("cluster")).nodes:
        right = f"so the URL must be redis+cluster://127.0.0.1:{node.port}."
        has_databases = group.client(node).config_get("cluster-databases")  # Valkey 9 has.
        for url in [node.url] if has_databases else [node.url, node.url.replace("/0", "/1")]:
            app = sidework.App(url)
            for attempt in (
                lambda app: app.push("note", [1]),
                lambda app: app.admin.stats(),
                run_burst,
            ):
                with pytest.raises(sidework.Unavailable) as raised:
                    attempt(app)
                assert str(raised.value).endswith(right) and ". " not in str(raised.value)


def test_other_mistaken_urls_get_a_hint(shared_group):
    sentinel, plain = shared_group("sentinel").sentinels[0], shared_group("single").nodes[0]
    for url, hint in [
        (f"redis+cluster://127.0.0.1:{plain.port}", r"without \+cluster"),
        (f"redis+sentinel://127.0.0.1:{plain.port}/jobs", "List the Sentinels"),
        (sentinel.url, r"redis\+sentinel://"),
    ]:
        for attempt in (lambda app: app.push("note", [1]), run_burst):
            with pytest.raises(sidework.Unavailable, match=hint):
                attempt(sidework.App(url))
