"""How `make docs` builds the site. Its source is the whole checkout, so links work as written."""

import re
import shutil
from importlib import metadata
from pathlib import Path

from sphinx.application import Sphinx

project = "Taskglass"
release = metadata.version("taskglass")
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "examples/README.md"]
exclude_patterns = [".*", "tests"]  # Not even searched: they hold other projects' files.

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid"]
myst_fence_as_directive = ["mermaid"]  # The browser draws it, with a script from a CDN.
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only: quotes in the text are Python's.

default_role = "literal"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # They are mostly private aliases.
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_attr_annotations = False
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the README's table of pages, so that there is one list of them."""
    if name == root_doc:
        table = source[0].partition("\n## Documentation\n")[2]
        for caption, cell in re.findall(r"^\| (.+?) \| (\[.+) \|$", table, re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.+?)\.md\)", cell))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def skip_tuple_fields(
    app: Sphinx, what: str, name: str, member: object, skip: bool, options: object
) -> bool | None:
    """A named tuple's docstring explains its fields; their own say only "Alias for field"."""
    return (member.__doc__ or "").startswith("Alias for field") or None


def keep_first_words(
    app: Sphinx, what: str, name: str, member: object, options: object, lines: list[str]
) -> None:
    """Napoleon takes what a property's docstring has before its first colon for a type."""
    if what in ("property", "attribute", "data") and lines and lines[0]:
        lines[0] = ": " + lines[0]


def write_index(app: Sphinx, error: Exception | None) -> None:
    """Web servers look for index.html."""
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    """Sphinx calls this."""
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("autodoc-process-docstring", keep_first_words, priority=0)
    app.connect("build-finished", write_index)
