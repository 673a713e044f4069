"""Each attempt starts in the parent's working directory, wherever the last one went."""

import os


def current_folder() -> str | None:
    """`None` if it has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def enter_folder(folder: str | None) -> None:
    """Not if this process is there already, since its user may have no way there by name."""
    if folder is not None and folder != current_folder():
        os.chdir(folder)
