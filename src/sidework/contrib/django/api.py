"""Imports Django's tasks API from the right package.

That is the django-tasks backport before Django 6, and in a project that still lists the backport in
INSTALLED_APPS. Otherwise it is Django itself.
"""

from typing import TYPE_CHECKING

import django
from django.conf import settings

if TYPE_CHECKING or django.VERSION < (6, 0) or "django_tasks" in settings.INSTALLED_APPS:
    from django_tasks import base, exceptions, signals
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.utils import normalize_json
else:
    from django.tasks import base, exceptions, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.utils.json import normalize_json

__all__ = ["BaseTaskBackend", "base", "exceptions", "normalize_json", "signals"]
