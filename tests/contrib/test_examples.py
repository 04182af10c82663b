"""The example projects, under real servers."""

import base64
import json
import shutil
import socket
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

import sidework
from sidework.devserver.server import free_port
from tests.support import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
ENV = {"DASHBOARD_PASSWORD": "secret", "DATABASE_URL": "sqlite:///shop.sqlite3"}


def copy(example, project):
    shutil.copytree(
        EXAMPLES / example,
        project.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("*.sqlite3"),
    )


def manage(project, *args, env=None):
    command = project.spawn(sys.executable, "manage.py", *args, env=env)
    assert command.wait(60) == 0, command.output
    return command.output


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    copy("django_shop", project)
    return project


def test_the_django_shop_passes_its_own_tests_with_no_redis(shop):
    assert "Ran 2 tests" in manage(shop, "test", env={"REDIS_URL": "unix:///nonexistent"})


def test_manage_py_runs_jobs_and_tasks_and_shares_no_connection(shop, redis):
    manage(shop, "migrate")
    with (shop.path / "orders/jobs.py").open("a") as jobs:
        jobs.write("\nOrder.objects.count()  # A query at import.\n")
    order = (
        "from django.test import Client; "
        "print(Client(SERVER_NAME='localhost').post('/orders/', {'item': 'tea'}))"
    )
    manage(shop, "shell", "-c", order)
    assert "can run every waiting job" in manage(shop, "sidework", "check")
    # From another directory, with settings that only a flag names.
    (shop.path / "elsewhere.py").write_text("from settings import *")
    argv = (
        f"cd / && exec {sys.executable} {shop.path}/manage.py "
        "sidework run -p 2 -v --settings elsewhere"
    )
    pool = shop.spawn("sh", "-c", argv).wait_ready(2, timeout=60)
    wait_until(lambda: redis.get("stat:processed") == "2")
    for process in [psutil.Process(pool.pid), *pool.workers()]:
        wait_until(lambda: not [file for file in process.open_files() if "sqlite" in file.path])  # noqa: B023
    assert pool.stop() == 0
    assert redis.get("stat:failed") in (None, "0")
    assert "True" in manage(
        shop, "shell", "-c", "from orders.models import Order; print(Order.objects.get().paid)"
    )


def test_manage_py_dev_starts_a_server_at_the_projects_url_and_reloads(shop):
    url = f"redis://127.0.0.1:{free_port()}/0"
    with (shop.path / "settings.py").open("a") as settings:
        settings.write(f"\nSIDEWORK = {{'URL': {url!r}}}\n")
    dev = shop.spawn(
        sys.executable, "manage.py", "sidework", "dev", "--web-port", "0"
    ).wait_for_log("Ready")
    with (shop.path / "orders/jobs.py").open("a") as jobs:
        jobs.write("\n@app.job(name='added')\ndef added() -> int:\n    return 7\n")
    dev.wait_for_log("Reloading for orders/jobs.py").wait_for_log("Stopped")
    assert sidework.App(url).push("added", keep_result=60).result(30) == 7
    assert (dev.stop(), dev.output.count("a private server was started")) == (0, 1)


def test_a_worker_that_is_started_around_django_says_so(shop):
    ended = shop.cli(
        "run", "sidework.contrib.django:app", env={"DJANGO_SETTINGS_MODULE": "settings"}
    )
    assert ended.returncode == 1
    assert "manage.py sidework run" in ended.stdout + ended.stderr


DASHBOARD_TESTS = """
    import re
    from django.contrib.auth.models import Permission, User
    from django.test import Client, TestCase
    from sidework.contrib.django import app

    class Dashboard(TestCase):
        def visitor(self, *permissions, staff=True):
            user = User.objects.create(username=f"user{User.objects.count()}", is_staff=staff)
            user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
            client = Client(enforce_csrf_checks=True)
            client.force_login(user)
            return client

        def test_who_may_look(self):
            self.assertRedirects(self.client.get("/jobs/"), "/admin/login/?next=/jobs/")
            self.assertEqual(self.visitor().get("/jobs/").status_code, 403)
            not_staff = self.visitor("use_dashboard", staff=False)
            self.assertEqual(not_staff.get("/jobs/metrics").status_code, 403)
            reader = self.visitor("view_dashboard")
            page = reader.get("/jobs/")
            self.assertContains(page, 'href="/jobs/queues"')
            static_file = re.search('/jobs/static/[^"]+', page.text)[0]
            self.assertEqual(reader.get(static_file).status_code, 200)
            self.assertEqual(reader.get("/jobs/n\\u00f6where").status_code, 404)

        def test_who_may_change(self):
            app.push("job", queue="low")
            form = "action=pause&queue=low&csrfmiddlewaretoken="
            for permission, status in [("view_dashboard", 403), ("use_dashboard", 303)]:
                self.assertFalse(app.admin.queues()[0].paused)
                client = self.visitor(permission)
                client.get("/jobs/queues")
                content_type = "application/x-www-form-urlencoded"
                post = lambda body: client.post("/jobs/queues", body, content_type)
                self.assertEqual(post(form).status_code, 403)
                self.assertEqual(post(form + client.cookies["csrftoken"].value).status_code, status)
            self.assertTrue(app.admin.queues()[0].paused)
            self.assertContains(client.get("/jobs/queues"), 'name="csrfmiddlewaretoken"')

        async def test_under_asgi(self):
            superuser = await User.objects.acreate(is_staff=True, is_superuser=True)
            await self.async_client.aforce_login(superuser)
            self.assertContains(await self.async_client.get("/jobs/queues"), 'href="/jobs/busy"')
"""


def test_the_django_dashboard_is_for_staff_with_a_permission(shop):
    (shop.path / "dashboard.py").write_text(textwrap.dedent(DASHBOARD_TESTS))
    assert "Ran 3 tests" in manage(shop, "test", "dashboard")


class Site:
    """A web server on a socket of the project's."""

    def __init__(self, project, *argv, env):
        self._path = str(project.path / "web.sock")
        self.command = project.spawn(sys.executable, "-m", *argv, env=ENV | env)
        wait_until(lambda: Path(self._path).exists() or not self.command.running, 60)

    def ask(self, method, path, password=None):
        login = (
            {"Authorization": f"Basic {base64.b64encode(f':{password}'.encode()).decode()}"}
            if password
            else {}
        )
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(20)
            connection.sock.connect(self._path)
            connection.request(method, path, headers=login)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def exercise(self):
        with ThreadPoolExecutor(4) as threads:
            placed = list(threads.map(lambda _: self.ask("POST", "/orders?item=tea"), range(12)))
        for _, body in placed:
            path = f"/orders/{json.loads(body)['order']}"
            wait_until(lambda: json.loads(self.ask("GET", path)[1])["paid"])  # noqa: B023
        assert self.ask("GET", "/jobs/")[0] == 401
        assert 'href="/jobs/queues"' in self.ask("GET", "/jobs/", "secret")[1]
        self.command.stop()


def test_the_fastapi_shop_runs_its_jobs_in_its_own_process(project, redis):
    copy("fastapi_shop", project)
    env = {"DATABASE_URL": "sqlite+aiosqlite:///shop.sqlite3"}
    site = Site(project, "uvicorn", "--uds", "web.sock", "shop:api", env=env)
    site.exercise()
    assert (redis.get("stat:processed"), redis.scard("processes")) == ("12", 0)
    assert "Traceback" not in site.command.output


def test_the_flask_shop_enqueues_from_preloaded_processes(project, redis):
    copy("flask_shop", project)
    assert project.spawn(sys.executable, "shop.py", env=ENV).wait(60) == 0
    site = Site(
        project,
        "gunicorn",
        "--preload",
        "-w",
        "2",
        "-b",
        "unix:web.sock",
        "shop:site",
        env={"HOME": str(project.path)},
    )
    worker = project.start(app="shop:app", env=ENV).wait_ready(timeout=60)
    site.exercise()
    assert (worker.stop(), redis.get("stat:processed")) == (0, "12")
