"""What the packages may import of each other. They are found by their folders, not listed."""

import ast

import pytest

from support import ROOT

EXPORTERS = {path.name: path for path in ROOT.glob("exporters/*/taskglass_*")}
PACKAGES = EXPORTERS | {
    path.name: path
    for path in (*ROOT.glob("src/taskglass*"), *ROOT.glob("dashboards/taskglass_*"))
    if (path / "__init__.py").exists()
}


def may_use(package):
    """The command wires exporters to the engine. Exporters do not know each other."""
    if package == "taskglass":
        return set()
    if package == "taskglass_django":
        return {"taskglass", "taskglass_cli"}
    shared = {"taskglass", "taskglass_metrics"}
    return shared if package in EXPORTERS else set(PACKAGES) - {"taskglass_cli", "taskglass_django"}


def names_used(source):
    """The dotted names that it imports, or reaches through a package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"


def offences(package, source):
    for name in names_used(source):
        other, *parts = name.split(".")
        private = any(part.startswith("_") and not part.endswith("__") for part in parts)
        forbidden = private or other not in may_use(package) or name.startswith("taskglass.testing")
        if other in PACKAGES and other != package and forbidden:
            yield name


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_uses_only_public_names_of_those_below_it(package):
    files = PACKAGES[package].rglob("*.py")
    found = {file.name: list(offences(package, file.read_text())) for file in files}
    assert found and {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import taskglass._model.words",
        "from taskglass import _words",
        "from taskglass._model.words import State",
        "def late():\n    from taskglass.exporting import _private",
        "import taskglass\ntaskglass._model.words",
        "from taskglass_history import History",
        "import taskglass_cli",
    ],
)
def test_each_way_round_the_rule_is_seen(source):
    assert list(offences("taskglass_status", source))
