"""The outbox on MySQL, where a statement that scans the table waits for other transactions."""

from contextlib import nullcontext

import pytest
import sqlalchemy as sa

from tests.contrib.outbox_helpers import define_echo_job, queued_values, without_delivery

pytestmark = [pytest.mark.mariadb, pytest.mark.parametrize("database", ["mariadb"], indirect=True)]


@pytest.mark.parametrize("swept", [False, True])
def test_a_delivery_does_not_wait_for_an_open_transaction(orm, redis, swept):
    job = define_echo_job(orm.app)
    with sa.create_engine(orm.database.url(), poolclass=sa.NullPool).connect() as other:
        for id in ("0", "9"):  # One on each side of the rows to deliver.
            other.exec_driver_sql("INSERT INTO sidework_outbox VALUES (%s, '')", (id,))
        with without_delivery() if swept else nullcontext(), orm.transaction() as options:
            for number in range(20):
                job.using(**options).enqueue(number)
        if swept:
            orm.sweeper().sweep()
        assert (queued_values(redis), orm.count_outbox_rows()) == (list(range(20)), 0)
