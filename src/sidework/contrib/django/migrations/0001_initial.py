from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("body", models.BinaryField()),
            ],
            options={
                "db_table": "sidework_outbox",
                "permissions": (
                    ("view_dashboard", "Can view the jobs dashboard"),
                    ("use_dashboard", "Can change jobs and queues"),
                ),
                "default_permissions": (),
            },
        ),
    )
