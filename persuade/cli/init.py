"""`persuade init`."""

from __future__ import annotations

import os
from importlib.resources import files
from typing import Annotated

from persuade.cli.flags import argument
from persuade.cli.runner import Result, Run
from persuade.errors import PersuadeError
from persuade.io.atomic import atomic_output
from persuade.model.options import OPTIONS, options_of


def init(
    *,
    path: Annotated[str, argument("FILE", "A new file. By default, problem.toml.")] = (
        "problem.toml"
    ),
    run: Run,
) -> Result:
    """Write a starter problem, with every key explained.

    A file that exists is never replaced.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml
    """
    if os.path.lexists(path):
        raise PersuadeError(f"{path} already exists. Name a new file, or delete that one")
    with atomic_output(path) as draft:
        draft.write_text(_starter(), encoding="utf-8")
    return Result(f"Wrote {path}. Edit it, then give it to `persuade solve`.", {"output": path})


def _starter() -> str:
    """Return the starter problem. Its last section lists the options, each turned off."""
    text = files("persuade.cli").joinpath("starter.toml").read_text(encoding="utf-8")
    for name, option in OPTIONS.items():
        if option.example is not None:
            elsewhere = "" if name in options_of("solve", "fit") else f" For {option.functions[0]}."
            setting = f"{name} = {option.example}"
            text += f"# {setting:36}  # {option.help}{elsewhere.replace('_', '-')}\n"
    return text
