"""What `manage.py sidework` points a worker at: `sidework run sidework.contrib.django.worker:app`."""

import django
from django.apps import apps
from django.db import connections

from .project import get_app

if not apps.ready:
    django.setup()
    connections.close_all()  # Whatever a query at import has opened. No job runs on this thread.

app = get_app()
