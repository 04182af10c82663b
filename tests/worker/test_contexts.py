"""Jobs share no context, and a failure's hooks see that of their job."""

import asyncio
import contextvars
import decimal
import functools

import pytest
import sqlalchemy as sa
import structlog
from flask import Flask, g, has_app_context
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import orm

import sidework
from tests.support.payloads import payloads_in
from tests.support.workers import define_job, run_burst


@pytest.fixture(params=["sync", "async", "wrapped"])
def make_job(request, app):
    """Defines a def, an async def, or an async def under a sync decorator."""

    def make(body, **options):
        if request.param != "wrapped":
            return define_job(app, request.param, body, retry=0, **options)

        async def inner(*args):
            return body(*args)

        wrapper = functools.wraps(inner)(lambda *args: inner(*args))
        return app.job(wrapper, name="job", retry=0, **options)

    return make


def test_a_job_sees_neither_the_import_nor_the_job_before(app, make_job):
    seen = []

    def body(index):
        seen.append((str(decimal.Decimal("1234.5") + 0), has_app_context()))
        decimal.getcontext().prec = 2

    def import_and_run():
        decimal.getcontext().prec = 3
        Flask("site").app_context().push()
        run_burst(app, concurrency=1)

    make_job(body).enqueue_many([(1,), (2,)])
    contextvars.Context().run(import_and_run)
    assert seen == [("1234.5", False)] * 2


def test_calls_on_the_default_executor_share_no_context(app):
    left, seen = contextvars.ContextVar("left", default=None), []

    def call(index):
        seen.append(left.get())
        left.set(index)

    @app.job
    async def job(index):
        await asyncio.get_running_loop().run_in_executor(None, call, index)

    job.enqueue_many([(1,), (2,), (3,)])
    run_burst(app, concurrency=1)
    assert seen == [None] * 3


def test_flask_sqlalchemy_does_not_commit_a_failed_jobs_row(app, make_job, tmp_path):
    site, tenants, connects = Flask("site"), [], []
    site.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/db"
    db = SQLAlchemy(site)
    rows = db.Table("rows", sa.Column("name", sa.String))

    @app.around_run
    def app_context(job):
        with site.app_context():
            yield

    def body(name):
        tenants.append(g.get("tenant"))
        g.tenant = name
        db.session.execute(rows.insert().values(name=name))
        if name == "fails":
            raise ValueError
        db.session.commit()

    make_job(body).enqueue_many([("fails",), ("commits",)])
    with site.app_context():
        db.create_all()
        sa.event.listen(db.engine, "connect", lambda *_: connects.append(1))
        run_burst(app, concurrency=1)
        assert db.session.scalars(rows.select()).all() == ["commits"]
        db.session.remove()
        db.engine.dispose()
    assert (tenants, connects) == ([None, None], [])


def test_a_scoped_session_does_not_commit_a_failed_jobs_row(app, make_job, tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/db")
    rows = sa.Table("rows", sa.MetaData(), sa.Column("name", sa.String))
    rows.create(engine)
    session = orm.scoped_session(orm.sessionmaker(engine), lambda: sidework.current().id)

    @app.around_run
    def remove_session(job):
        try:
            yield
        finally:
            session.remove()

    def body(name):
        session.execute(rows.insert().values(name=name))
        if name == "fails":
            raise ValueError
        session.commit()

    make_job(body).enqueue_many([("fails",), ("commits",)])
    run_burst(app, concurrency=1)
    assert engine.pool.checkedin() == 1
    with engine.connect() as connection:
        assert connection.scalars(rows.select()).all() == ["commits"]
    engine.dispose()


class Rows:
    """A table, and a `scoped_session` with SQLAlchemy's default scope, the thread."""

    def __init__(self, path):
        self.engine = sa.create_engine(f"sqlite:///{path}/db", connect_args={"timeout": 1})
        self.table = sa.Table("rows", sa.MetaData(), sa.Column("name", sa.String))
        self.table.create(self.engine)
        self.session = orm.scoped_session(orm.sessionmaker(self.engine))

    def insert(self, name):
        self.session.execute(self.table.insert().values(name=name))

    def write(self, name):
        self.insert(name)
        if name.startswith("fails"):
            raise ValueError
        if name != "forgets":
            self.session.commit()

    def committed(self):
        with self.engine.connect() as connection:
            return connection.scalars(self.table.select()).all()


@pytest.fixture
def rows(tmp_path):
    rows = Rows(tmp_path)
    yield rows
    rows.engine.dispose()


def test_a_thread_local_session_is_closed_after_each_job(app, make_job, rows, caplog):
    own = rows.session()
    app.on("error")(lambda job, error: rows.write("hook"))
    app.on("dead")(lambda job, error: rows.write("fails in a hook"))
    make_job(rows.write).enqueue_many([("fails",), ("first",), ("forgets",), ("second",)])
    run_burst(app, concurrency=1)
    assert rows.committed() == ["hook", "first", "second"]
    assert rows.engine.pool.checkedout() == 0
    assert caplog.text.count("did not commit its SQLAlchemy session") == 1
    assert rows.session() is own


@pytest.mark.parametrize("how", ["to_thread", "run_in_executor"])
def test_a_thread_local_session_on_the_default_executor_is_closed(app, rows, how):
    @app.job(retry=0)
    async def job(name):
        if how == "to_thread":
            await asyncio.to_thread(rows.write, name)
        else:
            await asyncio.get_running_loop().run_in_executor(None, rows.write, name)

    job.enqueue_many([("fails",), ("commits",)])
    run_burst(app, concurrency=1)
    assert rows.committed() == ["commits"]


def test_async_jobs_side_by_side_share_no_thread_local_session(app, rows):
    sessions, both = [], asyncio.Barrier(2)

    @app.job(retry=0)
    async def job():
        before = rows.session()
        await both.wait()
        sessions.append((before, rows.session()))

    job.enqueue_many([(), ()])
    run_burst(app, concurrency=2)
    (first, first_again), (second, second_again) = sessions
    assert first is first_again and second is second_again and first is not second


def test_a_task_that_outlives_its_job_keeps_its_session(app, rows):
    tasks, go_on = [], asyncio.Event()

    async def write_slowly():
        rows.insert("late")
        await go_on.wait()
        rows.session.commit()
        rows.insert("forgotten")

    @app.job
    async def start():
        tasks.append(asyncio.create_task(write_slowly()))
        await asyncio.sleep(0)

    @app.job
    async def finish():
        go_on.set()
        await tasks[0]

    start.enqueue()
    finish.enqueue()
    run_burst(app, concurrency=1)
    assert (rows.committed(), rows.engine.pool.checkedout()) == (["late"], 0)


@pytest.mark.parametrize("hook_mode", ["sync", "async"])
def test_each_hook_sees_the_variables_that_the_job_had_when_it_raised(app, make_job, hook_mode):
    seen = []

    @app.around_run
    def bind_job(job):
        with structlog.contextvars.bound_contextvars(job=job.args[0]):
            yield

    def hook(job, error):
        seen.append(structlog.contextvars.get_contextvars())
        structlog.contextvars.bind_contextvars(hook=True)

    async def ahook(job, error):
        hook(job, error)

    def body(name):
        structlog.contextvars.bind_contextvars(**{name: 1})
        raise ValueError

    for event in ("error", "error", "dead"):
        app.on(event)(functools.partial(hook if hook_mode == "sync" else ahook))
    make_job(body).enqueue_many([("a",), ("b",)])
    run_burst(app, concurrency=1)
    assert seen == [{"job": "a", "a": 1}] * 3 + [{"job": "b", "b": 1}] * 3


SENTRY = """
import sentry_sdk

def keep(event, hint):
    record("event", [event.get("user", {}).get("id"), sorted(event["tags"])])

sentry_sdk.init("http://key@127.0.0.1:9/1", before_send=keep, default_integrations=False)
sentry_sdk.get_global_scope().set_tag("region", "eu")

@app.around_run
def in_own_scope(job):
    with sentry_sdk.isolation_scope() as scope:
        scope.set_tags({"job": job.name})
        yield

app.on("error")(lambda job, error: sentry_sdk.capture_exception(error))

@app.job(retry=0)
def plain(user):
    if user:
        sentry_sdk.set_user({"id": user})
        sentry_sdk.set_tag(user, "yes")
    raise ValueError(user)

@app.job(retry=0)
async def awaited(user):
    plain(user)
"""


def test_a_sentry_event_has_the_user_and_tags_of_its_own_job(project):
    project.write(SENTRY, load=False)
    for name, user in [("plain", "ann"), ("plain", ""), ("awaited", "bob"), ("awaited", "")]:
        sidework.App().push(f"jobs.{name}", [user])
    project.burst("-c", "1")
    nobody = [None, ["job", "region"]]
    ann, bob = ([user, [user, "job", "region"]] for user in ("ann", "bob"))
    assert project.values("event") == [ann, nobody, bob, nobody]


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("hidden", [generator, async_generator])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_generator_behind_a_decorator_is_no_success(
    app, redis, caplog, make_job, hidden, timeout
):
    app.on("error")(lambda job, error: hidden())
    make_job(lambda: hidden(), timeout=timeout).enqueue()
    run_burst(app)
    assert "returned a generator" in payloads_in(redis, "dead")[0]["error_message"]
    assert "is a generator, so calling it does no work" in caplog.text


def test_a_coroutine_that_an_async_decorator_forgot_to_await_is_run(app):
    seen = []

    async def body():
        seen.append("ran")

    define_job(app, "async", lambda: body()).enqueue()
    run_burst(app)
    assert seen == ["ran"]
