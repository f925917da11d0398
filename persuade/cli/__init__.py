"""The `persuade` command: a thin layer over the library.

Its files import the library inside their functions, so that ``--help`` starts at once.
"""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections import UserDict
from contextlib import ExitStack
from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from persuade import __version__
from persuade.cli.runner import Command, command

#: The file of each command, in the order of ``--help``. Its function there has the command's name.
COMMANDS = {
    "init": "solve",
    "solve": "solve",
    "fit": "solve",
    "frontier": "solve",
    "evaluate": "serving",
    "apply": "serving",
    "export": "serving",
    "verify": "serving",
    "audit": "audit",
    "monitor": "audit",
    "compare": "audit",
    "worst-case": "solve",
    "contract": "solve",
    "score": "score",
    "recalibrate": "score",
    "auction": "auction",
}

#: How many new objects set off the garbage collector. Imports make nearly this many and keep them,
#: so Python's own 700 only wastes time. Arrays are freed without the collector, as soon as unused.
_OBJECTS_PER_COLLECTION = 250_000


@cache
def _built(name: str) -> Any:
    module = importlib.import_module(f"persuade.cli.{COMMANDS[name]}")
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    single.command(name, cls=Command)(command(getattr(module, name.replace("-", "_"))))
    return typer.main.get_command(single)


class _Commands(UserDict[str, Any]):
    """The commands, each imported and built only when it is chosen or described."""

    def __getitem__(self, name: str) -> Any:
        return _built(name)


class _Application(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands(COMMANDS)


app = typer.Typer(
    cls=_Application,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"persuade {__version__}")
        raise typer.Exit


@app.callback()
def _persuade(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Design, audit and recalibrate forecasts that people act on.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --report judge.html

    Exit status: 0 done, 1 a failed check, a promise not shown kept or an alarm, 2 a mistake in the
    input, 3 no predictor meets the request, 4 a numerical breakdown or a fault in this program,
    130 interrupted.
    """


def main() -> None:
    """Run the command line, and put back the settings of the process that it changes."""
    with ExitStack() as undo:
        # These signals would end the process at once. An exception removes drafts on its way out.
        for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                undo.callback(signal.signal, number, signal.SIG_DFL)
        # Reports need no back end, and matplotlib fails to import if this names a missing one.
        if "MPLBACKEND" in os.environ:
            undo.callback(os.environ.update, MPLBACKEND=os.environ.pop("MPLBACKEND"))
        # Keep the garbage collector from searching the imported modules, in the run or after it.
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)  # Python collects as it exits, but passes over frozen objects
        # This pair marks every object as old. Or the usual threshold would search them all at once.
        undo.callback(gc.unfreeze)
        undo.callback(gc.freeze)
        undo.callback(setattr, sys, "excepthook", sys.excepthook)  # Typer installs its own
        # Typer would expand every argument on Windows. The runner expands only tables.
        app(prog_name="persuade", windows_expand_args=False)
