"""The Django app's configuration."""

import sys

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string


class SideworkConfig(AppConfig):
    """Sets up sidework when Django starts."""

    name = "sidework.contrib.django"
    label = "sidework"

    def ready(self) -> None:
        """Create the project's App, import its jobs and tasks, and register the system checks."""
        from .checks import check_apps, check_databases
        from .project import get_app, job_modules

        get_app()
        modules = list(job_modules())
        for params in getattr(settings, "TASKS", {}).values():
            import_string(params["BACKEND"])
        # Our backend is not imported here unless TASKS uses it, since it needs Django's tasks API.
        backend_module = sys.modules.get(f"{self.name}.backend")
        if backend_module is not None:
            for backend in backend_module.configured_backends():
                backend.register_tasks(modules)
        checks.register(check_apps, "sidework")
        checks.register(check_databases, "sidework")
