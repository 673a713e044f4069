"""Reads from Django's settings where a database is."""

import os
from pathlib import Path
from urllib.parse import quote, urlencode

from django.db import connections

from taskglass import ConfigError

VENDORS = ("postgresql", "sqlite")

_FOR_THE_DRIVER = ("context", "cursor_factory", "prepare_threshold")


def location_of(database: str) -> str | Path:
    """For a `JobQueue`. `database` is a key of DATABASES."""
    connection = connections[database]
    if connection.vendor not in VENDORS:
        raise ConfigError(
            f"The database {database!r} is {connection.display_name}, and Taskglass stores jobs in"
            " PostgreSQL or SQLite. Add one to DATABASES, and give its alias as the option"
            ' "database" in TASKS.'
        )
    if connection.vendor == "sqlite":
        name = os.fspath(connection.settings_dict["NAME"])
        return name if name.startswith("file:") else Path(name)
    parameters = {
        key: value
        for key, value in connection.get_connection_params().items()
        if key not in _FOR_THE_DRIVER and value is not None
    }
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}"
    return f"postgresql://?{urlencode(parameters, quote_via=quote)}"
