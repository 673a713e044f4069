"""The docs say what the code does: their links lead somewhere, and nothing is left out."""

import enum
import importlib
import inspect
import re
import typing

import pytest

import taskglass
from support import ROOT
from support.docs import PAGES, text

PACKAGES = [
    "taskglass",
    "taskglass.exporting",
    "taskglass.serving",
    "taskglass.testing",
    "taskglass_dashboards",
    "taskglass_django",
    *(path.name for path in sorted(ROOT.glob("exporters/*/taskglass_*"))),
]
PACKAGES.remove("taskglass_metrics")  # What two exporters share. It has no public name.


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    table = text("README.md").partition("\n## Documentation\n")[2]
    assert set(re.findall(r"\]\((.+?)\)", table)) == {*PAGES, "CHANGELOG.md"} - {"README.md"}


def test_the_api_reference_has_every_package():
    assert sorted(re.findall(r"automodule:: (\S+)", text("docs/api.md"))) == sorted(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring_and_a_place_in_the_docs(package):
    module, docs = importlib.import_module(package), "\n".join(map(text, PAGES))
    for name in module.__all__:
        assert re.search(rf"\b{name}\b", docs), name
        if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value):
            assert value.__doc__
            assert not value.__doc__.startswith(f"{name}("), name  # What namedtuple makes up.


def options_of(value):
    """An enum's members, a tuple's fields, or the parameters that a call may leave out."""
    if isinstance(value, enum.EnumType):
        return list(value.__members__)
    if hasattr(value, "_fields"):
        return value._fields
    if not inspect.isfunction(function := value.__init__ if inspect.isclass(value) else value):
        return []
    options = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.default is not parameter.empty:
            options.append(parameter.name)
        elif "Unpack[" in str(parameter.annotation):
            [keywords] = typing.get_args(typing.get_type_hints(function)[parameter.name])
            options += keywords.__annotations__
    return options


def unexplained(value, owner=None):
    docs = f"{value.__doc__}\n{owner.__doc__ if owner else ''}"
    return [name for name in options_of(value) if not re.search(rf"`{name}\b|  {name}: ", docs)]


@pytest.mark.parametrize("package", PACKAGES)
def test_help_explains_every_option_and_field(package):
    module, missing = importlib.import_module(package), {}
    for name in module.__all__:
        missing[name] = unexplained(value := getattr(module, name))
        for member in vars(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and inspect.isroutine(method := getattr(value, member)):
                missing[f"{name}.{member}"] = unexplained(
                    getattr(method, "__func__", method), value
                )
    assert {name: options for name, options in missing.items() if options} == {}


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("docs/events.md", taskglass.EventKind),
        ("docs/steering.md", taskglass.State),
        ("docs/slots.md", taskglass.Rejection),
    ],
)
def test_a_table_has_a_row_for_each_word(page, words):
    table = text(page).split(f"| `{words.__name__}` |")[1].split("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == set(words)


def test_every_option_of_the_supervisor_is_documented():
    for option in inspect.signature(taskglass.Supervisor).parameters:
        assert f"`{option}`" in text("docs/tasks.md")


def test_the_architecture_names_files_that_exist():
    folders = ROOT, ROOT / "src/taskglass", ROOT / "src/taskglass/_engine", ROOT / "tests/engine"
    for name in re.findall(r"`([\w/]+(?:\.py|/))`", text("docs/architecture.md")):
        assert any((folder / name).exists() for folder in folders), name
