"""`manage.py taskglass`."""

import os
import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, handle_default_options

from taskglass_cli import run_service
from taskglass_django import supervisor

_NOT_STARTED = 2


class Command(BaseCommand):  # type: ignore[misc]
    """`taskglass run`, for the project's tasks."""

    help = (
        "Runs the project's tasks, with a status page, metrics and logs. It also takes the options"
        " that `taskglass run --help` lists, such as --port and --grace."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Those that `taskglass run` does not have."""
        parser.add_argument("--backend", default="default", help="A key of the setting TASKS.")
        parser.add_argument(
            "--queue",
            action="append",
            dest="queues",
            metavar="NAME",
            help="Run only the tasks of this queue name. It can be repeated.",
        )

    def run_from_argv(self, argv: list[str]) -> None:
        """Unlike Django's own, it passes on the options that it does not know."""
        try:
            options, others = self.create_parser(*argv[:2]).parse_known_args(argv[2:])
            handle_default_options(options)
            self.execute(*others, **vars(options))
        except CommandError as error:
            self.stderr.write(str(error))
            sys.exit(_NOT_STARTED)

    def handle(self, *args: str, **options: Any) -> None:
        """It ends the process."""
        run_service(
            partial(supervisor, options["backend"], queues=options["queues"]),
            args,
            service=(settings.SETTINGS_MODULE or "django").partition(".")[0],
            command=f"{os.path.basename(sys.argv[0])} taskglass",
        )
