"""Reaching the server, losing it and finding it again, through both drivers."""

import asyncio
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import trustme

from sidework import App, Unavailable, Worker
from sidework.devserver.server import free_port
from sidework.storage.client.connection import pack, pack_with_numbers
from tests.support import connect
from tests.support.payloads import queued_args


def test_connection_opens_on_first_use_and_each_enqueue_is_one_round_trip(proxy, push):
    app = App(proxy.url)
    assert proxy.connections == 0
    push(app)
    proxy.round_trips = 0
    for _ in range(5):
        push(app)
    assert (proxy.connections, proxy.round_trips) == (1, 5)


def test_threads_share_an_app(job, redis):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(job.enqueue, range(400)))
    assert sorted(queued_args(redis)) == [[number] for number in range(400)]


@pytest.mark.parametrize("fault", ["cut", "black_hole"])
def test_idle_link_that_was_dropped_is_replaced(proxy, redis, push, fault):
    app = App(proxy.url, redis_timeout=1)
    push(app, 1)
    getattr(proxy, fault)()
    push(app, 2)
    push(App(proxy.url), 3)
    assert queued_args(redis) == [[1], [2], [3]]


def test_dropped_idle_links_fail_no_task_that_waits_for_a_connection(proxy, redis):
    app = App(proxy.url, redis_timeout=1)
    job = app.job(lambda number: None, name="job")

    async def enqueue_twice():
        await asyncio.gather(*(job.aenqueue_many([(1,), (2,)]) for _ in range(100)))
        await asyncio.sleep(1)  # Then the next writes ask about replicas again.
        proxy.black_hole()
        await asyncio.gather(*(job.aenqueue_many([(1,), (2,)]) for _ in range(100)))

    asyncio.run(enqueue_twice())
    assert redis.llen("queue:default") == 400


def test_lost_reply_makes_no_second_job(proxy, redis, push, text):
    app = App(proxy.url)
    for number in range(2):  # The first also loads the script.
        swallowed = proxy.swallow_reply(
            reply=lambda _, number=number: redis.llen("queue:default") > number
        )
        push(app, text, number)
        assert swallowed.is_set()
    assert queued_args(redis) == [[text, 0], [text, 1]]


def test_a_queue_of_another_type_refuses_the_job(app, redis, push, text):
    redis.set("queue:default", "foreign")
    with pytest.raises(Unavailable, match=r"refused the queue default: .*WRONGTYPE"):
        push(app, text)
    assert (redis.get("queue:default"), redis.smembers("queues")) == ("foreign", set())


def test_lost_reply_to_a_chunk_makes_no_second_chunk(proxy, redis):
    swallowed = proxy.swallow_reply(b"[1500]")
    assert (
        App(proxy.url).job(name="job")(lambda number: None).enqueue_many(zip(range(2500))) == 2500
    )
    assert swallowed.is_set()
    assert queued_args(redis) == [[number] for number in range(2500)]


def test_stopped_server_is_reported_and_a_restarted_one_is_used(app, server, redis, push):
    push(app, 1)
    server.stop()
    with pytest.raises(
        Unavailable, match=f"{server.port}/0 cannot be reached: Connection refused. Check that"
    ):
        push(app, 2)
    server.start()
    push(app, 3)
    with connect(server.url) as restarted:
        assert queued_args(restarted) == [[3]]


def test_frozen_server_is_reported_in_bounded_time_and_stores_the_job_once_at_most(
    server, redis, push
):
    app = App(server.url, redis_timeout=0.5)
    push(app, 1)
    server.process.send_signal(signal.SIGSTOP)
    start = time.monotonic()
    with pytest.raises(Unavailable, match="no answer in time"):
        push(app, 2)
    assert time.monotonic() - start < 10
    server.process.send_signal(signal.SIGCONT)
    push(app, 3)
    assert queued_args(redis) in ([[1], [2], [3]], [[1], [3]])


def test_reads_have_a_deadline_by_default(proxy):
    proxy.black_hole(new_connections=True)
    start = time.monotonic()
    with pytest.raises(Unavailable, match="no answer in time"):
        App(proxy.url).push("job")
    assert time.monotonic() - start < 10


def test_flushed_script_is_sent_again(app, redis, push):
    push(app, 1)
    redis.script_flush()
    push(app, 2)
    assert queued_args(redis) == [[1], [2]]


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_full_server_refuses_a_job_whole_and_takes_it_once_there_is_room(
    app, redis, push, policy, text
):
    push(app, 1)
    redis.config_set("maxmemory-policy", policy, "maxmemory", 1)
    with pytest.raises(Unavailable, match=r"is full.*maxmemory"):
        push(app, text)
    redis.config_set("maxmemory", 0)
    push(app, 3)
    assert queued_args(redis) == [[1], [3]]


def test_enqueue_works_after_everything_was_evicted(app, redis, push):
    push(app, 1)
    redis.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    assert redis.dbsize() == 0
    redis.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    push(app, 2)
    assert (queued_args(redis), redis.smembers("queues")) == ([[2]], {"default"})


def test_replica_is_reported(app, redis, start_server, push, text):
    redis.replicaof("127.0.0.1", start_server().port)
    with pytest.raises(Unavailable, match="READONLY"):
        push(app, text)


def test_user_password_and_database_come_from_the_url(server, redis, push):
    password = "p@ss/w#rd?% é"
    redis.execute_command("ACL", "SETUSER", "shop", "on", f">{password}", "~*", "&*", "+@all")
    redis.execute_command("ACL", "SETUSER", "open", "on", "nopass", "~*", "&*", "+@all")
    push(App(f"redis://shop:{quote(password, safe='')}@127.0.0.1:{server.port}/3"), 1)
    push(App(f"redis://open:@127.0.0.1:{server.port}?db=3"), 2)
    with connect(f"redis://127.0.0.1:{server.port}/3") as third:
        assert queued_args(third) == [[1], [2]]


@pytest.mark.parametrize(
    ("config", "login", "db", "hint"),
    [
        (["--requirepass", "right"], ":hunter2@", 0, "Check the user and the password"),
        (["--requirepass", "right"], "", 0, "Check the user and the password"),
        ([], ":hunter2@", 0, "Remove the password"),
        (["--rename-command", "AUTH", ""], ":hunter2@", 0, "unknown command"),
        ([], "", 99, "Choose a database"),
    ],
)
def test_refused_greeting_is_explained_without_the_password(
    start_server, push, config, login, db, hint
):
    with pytest.raises(Unavailable, match=hint) as caught:
        push(App(f"redis://{login}127.0.0.1:{start_server(*config).port}/{db}"))
    assert "hunter2" not in str(caught.value)


def test_unix_socket(start_server, push):
    server = start_server("--unixsocket", "redis.sock")
    push(App(f"unix://{server.directory}/redis.sock"), 1)
    with connect(server.url) as redis:
        assert queued_args(redis) == [[1]]


@pytest.fixture
def tls(start_server, tmp_path):
    """`tls()` starts a server with its own certificate authority, and returns a URL to trust it."""

    def start(host="127.0.0.1", clients="no"):
        authority, port = trustme.CA(), free_port()
        authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
        authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(
            own := tmp_path / "own.pem"
        )
        files = ["--tls-cert-file", own, "--tls-key-file", own, "--tls-ca-cert-file", ca]
        start_server("--tls-port", str(port), "--tls-auth-clients", clients, *map(str, files))
        return f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca}"

    return start


def test_one_tls_url_serves_client_and_worker(tls, push):
    app, lengths = App(tls()), []
    app.job(name="job")(lambda text: lengths.append(len(text)))
    push(app, "x" * 300_000)
    Worker(app, burst=True).run()
    assert lengths == [300_000]


def test_certificate_is_verified_by_default_and_the_error_names_the_fix(tls, push):
    url = tls().partition("?")[0]
    with pytest.raises(Unavailable, match=r"not trusted.*ssl_ca_certs="):
        push(App(url))
    assert push(App(f"{url}?ssl_cert_reqs=none")).id


def test_worker_verifies_the_certificate_too(tls):
    with pytest.raises(Unavailable, match=r"not trusted.*ssl_ca_certs="):
        Worker(App(tls().partition("?")[0]), burst=True).run()


def test_certificate_of_another_host_is_refused(tls, push):
    url = tls(host="other.invalid")
    with pytest.raises(Unavailable, match=r"mismatch.*ssl_check_hostname=false"):
        push(App(url))
    assert push(App(f"{url}&ssl_check_hostname=false")).id


def test_client_certificate(tls, push, tmp_path):
    url = tls(clients="yes")
    with pytest.raises(Unavailable, match="ssl_certfile"):
        push(App(url))
    assert push(App(f"{url}&ssl_certfile={tmp_path / 'own.pem'}")).id


def test_wrong_scheme_suggests_the_other(tls, server, push):
    with pytest.raises(Unavailable, match="with rediss://"):
        push(App(tls().partition("?")[0].replace("rediss", "redis")))
    with pytest.raises(Unavailable, match="with redis://"):
        push(App(server.url.replace("redis", "rediss"), redis_timeout=0.2))


@pytest.mark.parametrize(
    "fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["by Python", "by C, as uWSGI does"]
)
def test_parent_and_children_enqueue_after_a_fork(project, proxy, redis, fork):
    source = f"""
        import ctypes

        def enqueue(who):
            for number in range(50):
                app.push("job", [who, number])

        enqueue("before")
        for who in ("first", "second"):
            if {fork}() == 0:
                enqueue(who)
                os._exit(0)
        enqueue("parent")
        assert os.wait()[1] == os.wait()[1] == 0
        enqueue("after")
        """
    project.write(source, load=False)
    assert project.spawn(sys.executable, "jobs.py", env={"REDIS_URL": proxy.url}).wait() == 0
    everyone = ["after", "before", "first", "parent", "second"]
    assert sorted(queued_args(redis)) == [[who, number] for who in everyone for number in range(50)]
    assert proxy.connections == 3


def test_child_forked_from_a_running_loop_leaves_the_parents_connection_alone(
    project, proxy, redis
):
    source = """
        import multiprocessing

        async def main():
            await app.apush("job", ["before"])
            child = multiprocessing.get_context("fork").Process(
                target=lambda: asyncio.run(app.apush("job", ["child"]))
            )
            child.start()
            child.join()
            await app.apush("job", ["after"])

        asyncio.run(main())
        """
    project.write(source, load=False)
    assert project.spawn(sys.executable, "jobs.py", env={"REDIS_URL": proxy.url}).wait() == 0
    assert queued_args(redis) == [["before"], ["child"], ["after"]]
    assert proxy.connections == 2


@pytest.mark.parametrize("numbers", [[], [7], [9, 10], [100, 1, 99999], list(range(1000, 1500))])
def test_a_command_that_ends_in_numbers_is_encoded_like_any_other(numbers):
    words = (b"EVALSHA", b"a,b\r\n", 1)
    assert pack_with_numbers(words, numbers) == pack((*words, *numbers))
