"""The model of the outbox table. It also carries the dashboard's permissions."""

from django.db import models

from ..outbox import ID_LENGTH, TABLE


class OutboxRow(models.Model):
    """One or more jobs that were enqueued in a transaction, and are not in Redis yet."""

    id: "models.CharField[str, str]" = models.CharField(primary_key=True, max_length=ID_LENGTH)
    body: "models.BinaryField[bytes, bytes]" = models.BinaryField()

    class Meta:
        db_table = TABLE
        default_permissions = ()
        permissions = (
            ("view_dashboard", "Can view the jobs dashboard"),
            ("use_dashboard", "Can change jobs and queues"),
        )
