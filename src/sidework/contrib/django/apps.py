import sys

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string


class SideworkConfig(AppConfig):
    name = "sidework.contrib.django"
    label = "sidework"

    def ready(self) -> None:
        from .checks import check_apps, check_databases
        from .project import get_app, job_modules

        get_app()
        modules = list(job_modules())
        for params in getattr(settings, "TASKS", {}).values():
            import_string(params["BACKEND"])
        if backend := sys.modules.get(f"{self.name}.backend"):  # It needs Django's tasks API.
            for each in backend.configured_backends():
                each.adopt(modules)
        checks.register(check_apps, "sidework")
        checks.register(check_databases, "sidework")
