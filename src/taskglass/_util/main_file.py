"""Where the program's main script is."""

import sys


def main_file() -> str | None:
    """Python deletes a script's `__file__` when its last line has run, but leaves its loader."""
    main = sys.modules.get("__main__")
    loader = getattr(main, "__loader__", None)
    return getattr(main, "__file__", None) or getattr(loader, "path", None)
