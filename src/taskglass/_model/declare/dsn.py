"""Reads a PostgreSQL DSN without ever showing it."""

import re
from contextlib import suppress
from typing import Any

from taskglass._model.errors import ConfigError


def looks_like_dsn(place: str) -> bool:
    """A DSN is a URL or `key=value` pairs, and anything else is a path."""
    return re.match(r"\s*([\w+]+://|[a-z_]+\s*=)", place) is not None


def read_dsn(dsn: object, user: str) -> dict[str, Any]:
    """No error here may quote the DSN or chain one of libpq's, which quote it."""
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError as error:
        raise ConfigError(
            f"{user} needs psycopg. In Taskglass's folder, run: pip install '.[postgres]'"
        ) from error
    if isinstance(dsn, str) and "\0" not in dsn:
        dsn = re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", dsn.strip())  # SQLAlchemy's.
        # libpq would take part of such a password for a host or database, and name it in errors.
        if not re.match(r"postgres(ql)?://[^:/]*:.*[@/].*@", dsn, re.DOTALL):
            with suppress(ProgrammingError, UnicodeError):
                return conninfo_to_dict(dsn)
    raise ConfigError(
        "dsn is not valid (it is not shown, as it may hold a password): dsn must be a string such"
        ' as "postgresql://user:password@host/db" or "host=... dbname=...". In a URL, write the'
        " characters @, / and % of any value as %40, %2F and %25."
    )
