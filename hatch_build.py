"""Adds the exporters to a wheel, and compiles the private engine with mypyc: all of it, or nothing.

Run as a script, in a copy of the source, this file does the compiling.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ["src/taskglass", "exporters/metrics/taskglass_metrics"]
# What runs for every task. It holds no public class, so those stay plain Python.
COMPILED = [
    "taskglass/_util/lock.py",
    "taskglass/_util/text.py",
    "taskglass/_util/waiting.py",
    "taskglass/_model/declare/policy.py",
    "taskglass/_model/declare/schedules.py",
    "taskglass/_model/masking/tokens.py",
    "taskglass/_delivery/bus.py",
    "taskglass/_delivery/queue.py",
    "taskglass/_integrations/detection.py",
    "taskglass/_model/report/failures.py",
    "taskglass/_engine/*.py",
    "taskglass/_engine/base/*.py",
    "taskglass/_engine/task/*.py",
    "taskglass/_engine/attempt/*.py",
    "taskglass/_engine/dispatch/*.py",
    "taskglass/_engine/lifecycle/*.py",
    "taskglass/_processes/channel.py",
    "taskglass/_processes/child/attempt.py",
    "taskglass/_processes/child/link.py",
    "taskglass/_processes/child/reports.py",
    "taskglass/_processes/parent/pool.py",
    "taskglass_metrics/counting.py",
]
# Their docstrings say why.
NEVER_COMPILED = {"__init__.py", "calls.py", "claims.py", "timer.py", "position.py"}
# An installer that cannot get a package ends the build without asking us, but quotes the
# requirement. So the advice rides on it, as a version to exclude that does not exist.
WAY_OUT = "!=0+set-TASKGLASS_PURE-to-1-to-install-without-this"


class BuildHook(BuildHookInterface):
    """Adds the exporters, and the extension modules beside the source that they were made from."""

    def dependencies(self) -> list[str]:
        """What compiling needs. mypyc checks types first, so a newer one might refuse the code."""
        if _wants_pure():
            return []
        return [f"mypy>=2.5,<2.6,{WAY_OUT}", f"setuptools>=70,{WAY_OUT}"]

    def initialize(self, version: str, build_data: dict) -> None:
        """An editable install finds the exporters where they are, and is not compiled."""
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        exporters = sorted(Path(self.root).glob("exporters/*/taskglass_*"))
        if version == "editable":
            paths = folder / "_taskglass_exporters.pth"
            paths.write_text("".join(f"{package.parent}\n" for package in exporters))
            build_data["force_include_editable"][str(paths)] = paths.name
            return
        build_data["force_include"].update({str(each): each.name for each in exporters})
        if not _wants_pure():
            self._compile(folder, build_data)

    def _compile(self, folder: Path, build_data: dict) -> None:
        for package in PACKAGES:
            shutil.copytree(Path(self.root, package), folder / Path(package).name)
        command = [sys.executable, __file__, "--quiet", "build_ext", "--build-lib", "built"]
        command += ["--parallel", str(os.cpu_count() or 1)]  # Each module has an extension too.
        if subprocess.run(command, cwd=folder).returncode:
            self.app.display_warning("Compiling failed, so Taskglass is installed as plain Python.")
            return
        for file in (folder / "built").rglob("*" + sysconfig.get_config_var("EXT_SUFFIX")):
            build_data["force_include"][str(file)] = file.relative_to(folder / "built").as_posix()
        build_data.update(pure_python=False, infer_tag=True)


def _wants_pure() -> bool:
    return os.environ.get("TASKGLASS_PURE", "").lower() not in ("", "0", "false", "no")


if __name__ == "__main__":
    from mypyc.build import mypycify
    from setuptools import setup

    files = [file for pattern in COMPILED for file in sorted(Path().glob(pattern))]
    modules = [str(file) for file in files if file.name not in NEVER_COMPILED]
    options = ["--ignore-missing-imports", "--follow-imports=silent"]
    extensions = mypycify(
        options + modules, opt_level="2", debug_level="0", group_name="taskglass._compiled"
    )
    if "gcc" in os.environ.get("CC", sysconfig.get_config_var("CC") or ""):
        # The engine is one C file. This is GCC's way to compile it on every core.
        engine = next(each for each in extensions if "_compiled" in each.name)
        engine.extra_compile_args = [*engine.extra_compile_args, "-flto=auto", "-fno-plt"]
        engine.extra_link_args = ["-flto=auto", "-O2", "-g0"]
    setup(ext_modules=extensions, packages=[])
