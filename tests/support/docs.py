"""Reads the pages of the manual."""

import re

from support import ROOT

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CONTRIBUTING.md", "examples/README.md", "docs/*.md")
    for path in sorted(ROOT.glob(pattern))
]


def text(page):
    return (ROOT / page).read_text()


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def file_name(snippet):
    """The name in a first line such as `# app.py`."""
    return (named := re.match(r"# (\S+\.py)\n", snippet)) and named[1]


def is_program(snippet):
    runs = re.search(r"asyncio\.run\(|testing\.run\(|^with Supervisor\(", snippet, re.MULTILINE)
    return bool(runs) and not file_name(snippet)


def on_any_port(source):
    return re.sub(r"range\(9464, \d+\)|9464", "0", source)


def write_files(snippets, folder):
    for snippet in filter(file_name, snippets):
        path = folder / file_name(snippet)
        path.parent.mkdir(exist_ok=True)
        path.write_text(on_any_port(snippet))
