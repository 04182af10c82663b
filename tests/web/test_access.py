import re
import socket
import sys
import threading
import time

import psutil
import pytest
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import Response

from sidework import ArgumentError, web
from sidework.web import password
from tests.support.project import SIDEWORK
from tests.support.seeding import failed_payload, store_payloads
from tests.web.serving import PAGE_PATHS, allow_anyone, serve_asgi, start_web_command, visible_text

both = pytest.mark.parametrize("kind", ["asgi", "wsgi"])
DELETE = {"action": "delete", "all": "1"}


@pytest.fixture
def dead(redis):
    """One dead job, and a function that says whether it is still there."""
    store_payloads(redis, "dead", [failed_payload(1)])
    return lambda: redis.zcard("dead") == 1


@pytest.mark.parametrize("make", [web.asgi, web.wsgi])
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs access control"),
        ({"password": ""}, "non-empty"),
        ({"auth": "x"}, "password="),
        ({"auth": True}, "function"),
    ],
)
def test_a_mount_needs_a_stated_choice_of_authentication(app, make, options, said):
    with pytest.raises(ArgumentError, match=said):
        make(app, **options)


@both
def test_a_password_guards_every_path(mount, kind, dead):
    client = mount(kind, password="pä:ss")
    for path in (*PAGE_PATHS, "metrics", "static/frame.css", "job?id=1", "nothing"):
        assert client.get(path).status_code == 401
    for header in ("", "Basic", "Basic !", "Basic Og==", "Bearer pä:ss"):
        assert (
            client.post("dead", data=DELETE, headers={"authorization": header.encode()}).status_code
            == 401
        )
    assert client.get("", auth=("ann", "pä")).headers["www-authenticate"].startswith("Basic")
    assert dead()
    assert "Deleted 1 job." in visible_text(
        client.post("dead", data=DELETE, auth=("anyone", "pä:ss"))
    )


@both
def test_after_ten_wrong_passwords_even_the_right_one_has_to_wait(mount, kind, monkeypatch):
    client = mount(kind, password="right")

    def status(word):
        return client.get("static/icon.svg", auth=("", word)).status_code

    assert {status("stale") for _ in range(12)} | {client.get("").status_code} == {401}
    assert [status(word) for word in ("right", *"123456789")] == [200] + [401] * 9
    assert [status("wrong"), status("right")] == [429, 429]
    seconds = int(client.get("", auth=("", "right")).headers["retry-after"])
    assert 0 < seconds <= 300
    monkeypatch.setattr(password, "monotonic", lambda: time.monotonic() + seconds)
    assert status("right") == 200


def test_guesses_from_many_addresses_are_limited_and_lock_out_nobody_who_has_signed_in(mount):
    client = mount(password="right")

    def status(number, word):
        headers = {"x-forwarded-for": f"192.0.2.{number}"}  # uvicorn believes a proxy on loopback.
        return client.get("static/icon.svg", auth=("", word), headers=headers).status_code

    assert status(200, "right") == 200
    assert [status(number, "wrong") for number in range(102)] == [401] * 100 + [429] * 2
    assert [status(201, "right"), status(200, "right")] == [429, 200]


@both
def test_a_callback_sees_the_hosts_request_and_grants_all_or_reading_or_nothing(mount, kind, dead):
    def auth(request):
        role = (
            request.get("HTTP_ROLE")
            if kind == "wsgi"
            else dict(request["headers"]).get(b"role", b"").decode()
        )
        return {"admin": True, "guest": "read", "banned": False, "by accident": "no"}.get(role)

    client = mount(kind, auth=auth)
    for role, look, change in (
        ("x", 403, 403),
        ("banned", 403, 403),
        ("by accident", 500, 500),
        ("guest", 200, 403),
    ):
        headers = {"role": role, "connection": "close"}
        assert client.get("dead", headers=headers).status_code == look
        assert client.post("dead", data=DELETE, headers=headers).status_code == change
    assert dead()
    client.post("dead", data=DELETE, headers={"role": "admin"})
    assert not dead()


def test_a_callback_may_be_async_under_asgi_only(mount):
    async def auth(scope):
        return scope["query_string"] == b"friend"

    client = mount(auth=auth)
    assert [client.get(path).status_code for path in ("?friend", "")] == [200, 403]
    with pytest.raises(ArgumentError, match="plain def"):
        mount("wsgi", auth=auth)


def test_under_wsgi_the_callback_runs_on_the_hosts_thread(app):
    threads = []
    dashboard = web.wsgi(app, auth=lambda environ: threads.append(threading.current_thread()))
    environ = {"REQUEST_METHOD": "GET", "SERVER_NAME": "x", "SERVER_PORT": "80", "wsgi.input": None}
    assert b"may not" in b"".join(dashboard(environ, lambda *args: None))
    assert threads == [threading.current_thread()]


def test_read_only_shows_no_button_and_refuses_every_change(mount, shop):
    client = mount(auth=allow_anyone, read_only=True)
    job = shop.app.admin.jobs("dead").page().entries[0]
    for path in (*PAGE_PATHS, f"job?id={job.id}"):
        page = client.get(path)
        assert (page.status_code, 'name="action"' in page.text, "Read-only" in page.text) == (
            200,
            False,
            True,
        )
        assert client.post(path, data=DELETE).status_code == 403
    assert shop.has_settled()


@both
def test_a_get_and_a_post_from_another_site_change_nothing(mount, kind, dead):
    client = mount(kind, auth=allow_anyone)
    own = f"http://127.0.0.1:{client.base_url.port}"
    assert client.get("dead", params=DELETE).status_code == 200
    assert client.request("GET", "dead", data=DELETE).status_code == 200
    assert client.delete("dead").status_code == 405
    for headers in (
        {"sec-fetch-site": "cross-site", "origin": own},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://other.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": f"{own}.other.invalid"},
        {"origin": "null"},
    ):
        assert client.post("dead", data=DELETE, headers=headers).status_code == 403
    assert dead()
    assert "Deleted 1 job." in visible_text(
        client.post("dead", data=DELETE, headers={"origin": own})
    )


def test_every_form_passes_the_hosts_csrf_guard(shop, stack, connect_to):
    async def guard(request, proceed):
        return (
            await proceed(request)
            if request.method == "GET" or b"token=t0k" in await request.body()
            else Response("", 419)
        )

    dashboard = web.asgi(shop.app, auth=allow_anyone, csrf=lambda scope: {"token": "t0k"})
    client = connect_to(
        stack.enter_context(serve_asgi(dashboard, [Middleware(BaseHTTPMiddleware, dispatch=guard)]))
    )
    forms = [
        form
        for path in PAGE_PATHS
        for form in re.findall(r'(?s)method="post".*?</form>', client.get(path).text)
    ]
    assert len(forms) > 10
    assert all('name="token" value="t0k"' in form for form in forms)
    assert client.post("dead", data=DELETE).status_code == 419
    assert "Deleted 3 jobs." in visible_text(client.post("dead", data=DELETE | {"token": "t0k"}))


def test_every_answer_has_a_strict_policy(client):
    for path in ("", "nothing", "static/icon.svg", "metrics"):
        policy = client.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert set(re.findall(r" ([^ ;]+)(?=;|$)", policy)) == {"'self'", "'none'"}


def test_the_command_serves_loopback_under_its_own_names_and_stops_cleanly(project, connect_to):
    command, url = start_web_command(project, "--allow-host", "jobs.internal", "--read-only")
    client = connect_to(url)
    assert url.startswith("http://127.0.0.1:")
    hosts = ("localhost:80", "jobs.internal", "rebound.invalid", "localhost.rebound.invalid")
    assert [client.get("", headers={"host": host}).status_code for host in hosts] == [
        200,
        200,
        400,
        400,
    ]
    assert client.post("dead", data=DELETE).status_code == 403
    assert command.stop() == 0


@pytest.mark.parametrize("flags", [("--host", "0.0.0.0"), ("--host", "::"), ("--password", "")])
def test_the_command_refuses_other_addresses_without_a_password(project, flags):
    result = project.cli("web", "--port", "0", *flags)
    assert (result.returncode, "password" in result.stderr.lower()) == (1, True)


@pytest.mark.parametrize("given", ["flag", "variable"])
def test_the_commands_password_is_asked_for_and_shown_nowhere(project, connect_to, given):
    flags, env = (
        (("--password", "hunter2"), {})
        if given == "flag"
        else ((), {"SIDEWORK_WEB_PASSWORD": "hunter2"})
    )
    command, url = start_web_command(project, *flags, env=env)
    client = connect_to(url)
    assert [client.get("", auth=("", word)).status_code for word in ("hunter2", "wrong")] == [
        200,
        401,
    ]
    assert "hunter2" not in " ".join(psutil.Process(command.pid).cmdline()) + command.output


def test_a_port_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = project.cli("web", "--port", port := taken.getsockname()[1])
    assert (result.returncode, f"port {port}" in result.stderr, "Traceback" in result.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("hidden", "code", "extra"),
    [
        ("jinja2", "import sidework.web", "web"),
        ("uvicorn", "from sidework.cli import sidework; sidework(['web', '--port', '0'])", "web"),
        ("opentelemetry", "import sidework.contrib.otel", "otel"),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(project, hidden, code, extra):
    command = project.spawn(
        sys.executable, "-c", f"import sys; sys.modules[{hidden!r}] = None; {code}"
    )
    assert command.wait() == 1
    assert f"pip install 'PATH/TO/sidework[{extra}]'" in command.output


def test_sidework_dev_serves_the_dashboard(project, connect_to):
    project.write("")
    command = project.spawn(SIDEWORK, "dev", "jobs:app", "--web-port", "0").wait_for_log(
        "this machine"
    )
    command.wait_for_log("Ready")
    assert "Processes 1" in visible_text(
        connect_to(re.search(r"http://\S+", command.output)[0]).get("busy")
    )
    assert command.stop() == 0
