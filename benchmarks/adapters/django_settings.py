"""One Django project for both backends. $BENCH_BACKEND chooses."""

import os

SECRET_KEY = "benchmark"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}

if os.environ["BENCH_BACKEND"] == "sidework":
    INSTALLED_APPS = ["sidework.contrib.django"]
    TASKS = {"default": {"BACKEND": "sidework.contrib.django.Backend"}}
    SIDEWORK = {"URL": os.environ["REDIS_URL"], "IMPORTS": ["benchmarks.adapters.django_jobs"]}
else:
    INSTALLED_APPS = ["django_rq", "django_tasks_rq"]
    TASKS = {"default": {"BACKEND": "django_tasks_rq.RQBackend"}}
    RQ_QUEUES = {"default": {"URL": os.environ["REDIS_URL"]}}
