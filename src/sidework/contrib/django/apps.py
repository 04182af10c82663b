from django.apps import AppConfig
from django.conf import settings
from django.core import checks


class SideworkConfig(AppConfig):
    name = "sidework.contrib.django"
    label = "sidework"

    def ready(self) -> None:
        from .checks import check_apps, check_databases
        from .project import get_app, job_modules

        get_app()
        modules = list(job_modules())
        for alias, params in getattr(settings, "TASKS", {}).items():
            if params.get("BACKEND", "").startswith(self.name):
                from .backend import Backend

                Backend(alias, params).adopt(modules)
        checks.register(check_apps, "sidework")
        checks.register(check_databases, "sidework")
