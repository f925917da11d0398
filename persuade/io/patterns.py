"""File names that may be patterns, such as ``days/*.csv``."""

from __future__ import annotations

import glob
import os


def matching_paths(name: str, folder: str = "") -> list[str]:
    """Return the files that `name` stands for, when it is relative to `folder`.

    A file with exactly that name comes first, so ``data[1].csv`` never turns into ``data1.csv``.
    A name that matches nothing is returned too, for the reader to say that it is missing.
    """
    if name == "-" or "://" in name:  # standard input, or an address: neither is in a folder
        return [name]
    if "\0" in name or os.path.lexists(os.path.join(folder, name)):
        return [os.path.join(folder, name)]
    name = os.path.expanduser(name)
    matches = sorted(glob.glob(name, root_dir=folder or None, recursive=True))
    return [os.path.join(folder, match) for match in matches or [name]]
