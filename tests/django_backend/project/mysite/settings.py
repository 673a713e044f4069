import json
import os
from urllib.parse import urlsplit

import django
import structlog

url = urlsplit(os.environ["LOCATION"])
if url.scheme:
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path[1:],
        "USER": url.username,
        "PASSWORD": url.password,
        "HOST": url.hostname,
        "PORT": url.port,
    }
else:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.path}

DATABASES = {"default": database | json.loads(os.environ.get("DATABASE_EXTRAS", "{}"))}
TASKS = {
    "default": {
        "BACKEND": "taskglass_django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"modules": ["shop.reports"]},
    }
}
INSTALLED_APPS = ["shop", "legacy", "taskglass_django"]
if django.VERSION < (6,):
    INSTALLED_APPS.append("django_tasks")

ALLOWED_HOSTS = ["127.0.0.1"]
DEBUG = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "mysite.urls"
SECRET_KEY = "test"

if "OWN_LOGGING" in os.environ:
    structlog.configure(processors=[lambda logger, method, line: f"own line: {line['event']}"])
