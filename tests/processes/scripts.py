"""Runs a program of a few modules, for what would change the test's own process."""

import json
import os
import textwrap

from support import ROOT
from support.processes import python

PATH = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)


def write(folder, **modules):
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))


def output_of(folder, *arguments, **env):
    with python(*arguments, cwd=folder, **env) as program:
        program.wait(60)
        return program.output


def result_of(folder, *arguments, **env):
    """The JSON that it prints last."""
    output = output_of(folder, *arguments, **env)
    try:
        return json.loads(output.splitlines()[-1])
    except ValueError:
        raise AssertionError(output) from None
