"""A worker as a restricted user, and over TLS."""

import os
import re
from pathlib import Path

import pytest
import trustme

import sidework
from sidework import Worker
from sidework.devserver.server import free_port
from tests.support import connect, wait_until
from tests.support.payloads import raw_payload
from tests.support.workers import run_burst, wait_idle

PAGE = Path(__file__).parents[2] / "docs" / "redis.md"
ACL = re.search(r"(?m)^ACL SETUSER .*", PAGE.read_text())[0].split()


@pytest.fixture
def url(server):
    return server.url.replace("//", "//sidework:secret@")


def test_the_documented_user_can_do_everything(url, redis, caplog):
    redis.execute_command(*ACL)
    app, ran = sidework.App(url), []

    @app.job(name="job", retry=1, backoff=lambda *_: 0)
    def job(word):
        ran.append(word)
        assert word != "fails"

    @app.job(unique=True, limit=sidework.Concurrency(1), keep_result=60)
    def featured():
        return sum(sidework.current().each([1, 2])) + sidework.current().step("three", lambda: 3)

    redis.zadd("sidework:workers", {"gone:1:0123456789ab": 1})
    redis.hset(
        "sidework:worker:gone:1:0123456789ab",
        mapping={"queues": '["default"]', 1: raw_payload("job", "recovered")},
    )
    with Worker(app, queues=["default", *"abcdefghij"]):
        job.enqueue("fails")
        job.using(queue="j", delay=0.05).enqueue("delayed")
        with app.batch(on_success=job.bind("callback")) as batch:
            batch.add(job.bind("member"))
        assert featured.enqueue().result(timeout=15) == 6
        wait_until(lambda: len(ran) == 6)
    assert sorted(ran) == ["callback", "delayed", "fails", "fails", "member", "recovered"]
    assert redis.zcard("dead") == 1
    assert {entry["object"] for entry in redis.acl_log()} == set()
    assert "Trying again" not in caplog.text


def test_the_documented_user_can_claim_large_jobs_without_reading_them_in_lua(url, redis):
    redis.execute_command(*ACL)
    app, lengths = sidework.App(url), []
    job = app.job(lambda text: lengths.append(len(text)), name="job")
    job.enqueue_many([("x" * 100_000,)] * 30)
    run_burst(app)
    assert lengths == [100_000] * 30
    assert {"cmdstat_sort", "cmdstat_memory|usage"} <= redis.info("commandstats").keys()
    assert redis.acl_log() == []


def test_a_user_without_channels_is_warned_and_works(url, redis, caplog):
    redis.execute_command(*ACL, "resetchannels")
    app, ran = sidework.App(url), []
    job = app.job(lambda: ran.append(True), name="job")
    with Worker(app):
        job.using(delay=0.05).enqueue()
        wait_until(lambda: ran)
    assert caplog.text.count("Add &sidework:* to its ACL") == 1


def test_a_user_that_lacks_a_key_is_told_at_the_start(url, redis):
    redis.execute_command(*(word for word in ACL if not word.startswith("~*")))
    with pytest.raises(sidework.Unavailable, match="ACL line"):
        run_burst(sidework.App(url))


def test_a_worker_waits_and_takes_large_jobs_over_tls(start_server, tmp_path):
    authority, port, ca, pem = (
        trustme.CA(),
        free_port(),
        tmp_path / "ca.pem",
        tmp_path / "server.pem",
    )
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    files = ("--tls-cert-file", str(pem), "--tls-key-file", str(pem), "--tls-ca-cert-file", str(ca))
    server = start_server("--tls-port", str(port), *files)
    app, ran = sidework.App(f"rediss://127.0.0.1:{port}?ssl_ca_certs={ca}&ssl_certfile={pem}"), []
    job = app.job(lambda text: ran.append(text), name="job")
    texts = ["small", os.urandom(500_000).hex()]
    with Worker(app), connect(server.url) as redis:
        for text in texts:
            wait_idle(redis)
            job.enqueue(text)
            wait_until(lambda text=text: text in ran)
    assert ran == texts
