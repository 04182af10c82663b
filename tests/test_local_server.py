import signal
import sys

import pytest

from sidework.core.errors import Error
from sidework.devserver import server as local
from sidework.devserver.binary import find_server
from sidework.devserver.server import LocalServer
from tests.support import connect


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Empty PATH; `install(name, version)` puts on it a program that claims to be a server."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SIDEWORK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SIDEWORK_SERVER", raising=False)
    monkeypatch.setitem(sys.modules, "rattler", None)

    def install(name, version):
        path = tmp_path / name
        path.write_text(f"#!/bin/sh\necho 'Redis server v={version} sha=00000000:0'\n")
        path.chmod(0o755)
        return path

    return install


def test_it_serves_on_loopback_and_leaves_nothing_behind():
    with LocalServer() as server, connect(server.url) as redis:
        assert redis.config_get("bind", "save") == {"bind": "127.0.0.1", "save": ""}
    assert server.process.returncode == 0
    assert not server.directory.exists()


@pytest.mark.server("--appendonly", "yes")
def test_a_restart_keeps_the_port_and_append_only_data(server, redis):
    url = server.url
    redis.set("key", "kept")
    server.stop()
    server.start()
    with connect(url) as again:
        assert again.get("key") == "kept"


@pytest.mark.server("--key-load-delay", "200", "--loading-process-events-interval-bytes", "1024")
def test_start_waits_until_the_data_is_loaded(server, redis):
    redis.mset({f"key:{n}": n for n in range(1000)})
    redis.save()
    server.stop()
    server.start()
    with connect(server.url) as again:
        assert again.dbsize() == 1000


def test_a_frozen_server_stops(server):
    server.process.send_signal(signal.SIGSTOP)
    server.stop()
    assert server.process.returncode == 0


def test_it_moves_when_another_server_wins_the_port(server, monkeypatch):
    ports = iter([server.port, local.free_port()])
    monkeypatch.setattr(local, "free_port", lambda: next(ports))
    with LocalServer() as second, connect(second.url) as redis:
        assert second.port != server.port
        assert redis.info()["process_id"] == second.process.pid


def test_a_chosen_port_that_is_taken_is_an_error(server):
    with pytest.raises(Error, match="already in use"), LocalServer(port=server.port):
        pass


def test_a_bad_argument_is_reported_in_the_servers_words():
    with pytest.raises(Error, match="no-such-option"), LocalServer("--no-such-option", "1"):
        pass


def test_the_variable_beats_the_path(install, monkeypatch):
    install("valkey-server", "9.1.0")
    named = install("my-server", "7.0.0")
    monkeypatch.setenv("SIDEWORK_SERVER", str(named))
    assert find_server() == named


@pytest.mark.parametrize("name", ["missing", "too-old"])
def test_a_wrong_variable_is_an_error(install, monkeypatch, name):
    install("valkey-server", "9.1.0")
    install("too-old", "6.2.14")
    monkeypatch.setenv("SIDEWORK_SERVER", name)
    with pytest.raises(Error, match=f"SIDEWORK_SERVER is '{name}'"):
        find_server()


def test_valkey_comes_before_redis(install):
    redis = install("redis-server", "10.0.0")
    assert find_server() == redis
    valkey = install("valkey-server", "7.2.5")
    assert find_server() == valkey


def test_with_no_recent_server_the_error_says_how_to_get_one(install):
    install("redis-server", "6.2.14")
    with pytest.raises(Error, match=r"apt install redis-server.*brew install valkey"):
        find_server()
