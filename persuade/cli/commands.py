"""The list of commands. Each is imported and built only when it is chosen, or described."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import typer
from typer.core import TyperGroup

from persuade.cli.runner import Command, command

#: In the order of ``--help``. ``worst-case`` is the function `worst_case` in `worst_case.py`.
NAMES = (
    "init",
    "solve",
    "frontier",
    "apply",
    "export",
    "verify",
    "audit",
    "monitor",
    "compare",
    "worst-case",
    "contract",
    "score",
    "recalibrate",
    "auction",
)


class CommandGroup(TyperGroup):
    """The `persuade` command, whose subcommands are those in `NAMES`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]  # Typer only reads it


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        if name not in NAMES:
            raise KeyError(name)
        identifier = name.replace("-", "_")
        function = getattr(importlib.import_module(f"persuade.cli.{identifier}"), identifier)
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(name, cls=Command)(command(function))
        return typer.main.get_command(single)

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)
