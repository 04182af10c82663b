from django.db import models

from ..outbox import ID_LENGTH, TABLE


class OutboxRow(models.Model):
    """Jobs of a committed transaction that are not in Redis yet."""

    id: "models.CharField[str, str]" = models.CharField(primary_key=True, max_length=ID_LENGTH)
    body: "models.BinaryField[bytes, bytes]" = models.BinaryField()

    class Meta:
        db_table = TABLE
        default_permissions = ()
        permissions = (
            ("view_dashboard", "Can view the jobs dashboard"),
            ("use_dashboard", "Can change jobs and queues"),
        )
