"""Sets up Django in a worker process, and exposes the project's App.

`manage.py sidework run` runs `sidework run sidework.contrib.django.worker:app`.
"""

import django
from django.apps import apps
from django.db import connections

from .project import get_app

if not apps.ready:
    django.setup()
    # A query at import time may have opened connections, and no job runs on this thread.
    connections.close_all()

app = get_app()
