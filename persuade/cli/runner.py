"""What every command shares: groups of flags, outputs, messages and the exit status."""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, TextIO

import typer
from typer.core import TyperCommand

import persuade
from persuade import progress
from persuade.errors import InfeasibleError, PersuadeError, PersuadeWarning, Setting, SolverError
from persuade.io.atomic import check_output, matching_paths, require_replaceable

NOT_VERIFIED, MISTAKE, INFEASIBLE, FAULT = 1, 2, 3, 4

#: What a command saves with --save, if that is not named as the command is.
_SAVED = {"solve": "solution", "fit": "solution", "recalibrate": "recalibrator"}
#: What stands for each number that strict JSON lacks. Saved files write infinity so too.
_NOT_JSON = {"Infinity": "inf", "-Infinity": "-inf", "NaN": None}
#: Control codes but the line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Result:
    """A command's answer, in each form that can be asked for."""

    text: str
    data: dict[str, Any]
    #: From `report_of`.
    report: Callable[..., None] | None = None
    #: What to save, by the flag that names its file.
    saves: Mapping[str, object] = field(default_factory=dict)
    status: int = 0


def report_of(result: object, **details: Any) -> Callable[..., None]:
    """Return `persuade.write_report` for a result. It is imported only if it is called."""
    return lambda path, **about: persuade.write_report(result, path, **about, **details)


@dataclass
class Run:
    """One run of a command: how it reports, and what it has read and will write."""

    json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False

    def __post_init__(self) -> None:
        self.command = ""
        self.display = progress.Display()
        #: Sentences that qualify the answer.
        self.notes: list[str] = []
        #: What the answer was made from, for the report.
        self.sources: dict[str, str] = {}
        #: Members that reading adds to the JSON.
        self.counts: dict[str, int] = {}
        self.outputs: dict[str, str] = {}
        #: What is let go only once the outputs are written, such as a lock.
        self.held = ExitStack()

    def claim(self, inputs: Iterable[str], outputs: Mapping[str, str | None]) -> None:
        """Check the files that flags name for writing, before any long work."""
        self.outputs = {flag: path for flag, path in outputs.items() if path is not None}
        inputs, flags = list(inputs), dict[object, str]()
        kinds = {
            "--report": "a report",
            "--save": f"a saved {_SAVED.get(self.command, self.command)}",
            "--save-predictor": "a saved predictor",
            "--sql": "an SQL expression",
            "--table": "a rule's table",
        }
        for flag, path in self.outputs.items():
            first = flags.setdefault(check_output(path, inputs=inputs), flag)
            if first != flag:
                raise PersuadeError(f"{first} and {flag} both name {path}. Give each its own file")
            require_replaceable(path, kinds.get(flag), flag)

    def noting(self, result: Any) -> Any:
        """Return a result without its notes, which the run will print after its own."""
        self.notes += [note for note in result.notes if note not in self.notes]
        return dataclasses.replace(result, notes=())

    def count(self, rows: int, dropped: int) -> None:
        """Record how many rows of a table were used, and how many were left out."""
        self.counts |= {"rows": rows, "dropped": dropped}
        self.sources["Rows used"] = f"{rows:,}"


@dataclass
class Reporting(Run):
    """A run of a command that can write a report."""

    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one HTML page that needs no network.")
    ] = None

    def claim(self, inputs: Iterable[str], outputs: Mapping[str, str | None]) -> None:
        """Check the report's file too."""
        super().claim(inputs, {**outputs, "--report": self.report})


class Command(TyperCommand):
    """A command that refuses a second value for a flag, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Look for such a flag, then parse as usual."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(occurrences).items():
            only_switches_on = getattr(flag, "is_flag", False) and not flag.secondary_opts
            if times > 1 and not flag.multiple and not only_switches_on:
                names = " or ".join([*flag.opts, *flag.secondary_opts])
                ctx.fail(f"{names} was given {times} times, and takes one value. Give it once")
        return super().parse_args(ctx, args)


def command(function: Callable[..., Result]) -> Callable[..., None]:
    """Return `function` as Typer wants it. A parameter that is a dataclass is a group of flags."""
    flat = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        members: Any = [parameter]
        if dataclasses.is_dataclass(group := parameter.annotation):
            groups[name] = group
            members = inspect.signature(groups[name], eval_str=True).parameters.values()
        flat += [member.replace(kind=parameter.KEYWORD_ONLY) for member in members]

    def invoke(context: typer.Context, **values: Any) -> None:
        if values.get("tables"):  # the shells of Windows leave patterns to the program
            values["tables"] = [path for name in values["tables"] for path in matching_paths(name)]
        for name, group in groups.items():
            values[name] = group(**{x.name: values.pop(x.name) for x in dataclasses.fields(group)})
        values["run"].command = context.info_name
        raise typer.Exit(_status(lambda: function(**values), values["run"]))

    vars(invoke)["__signature__"] = inspect.Signature(flat)
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    invoke.__name__, invoke.__doc__ = function.__name__, function.__doc__
    return invoke


def _status(work: Callable[[], Result], run: Run) -> int:
    try:
        with run.held, closing(run.display), progress.sent_to(run.display.detail):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", PersuadeWarning)
                result = work()
            # The library's warnings are part of the answer, so that a report carries them too.
            ours = (each.message for each in caught if each.category is PersuadeWarning)
            run.notes += dict.fromkeys(f"Warning: {message}." for message in ours)
            _write(result, run)
        _print(result, run)
    except PersuadeError as error:
        say(f"Error: {error.worded(Setting.as_flag)}", sys.stderr)
        if isinstance(error, SolverError):
            return FAULT
        return INFEASIBLE if isinstance(error, InfeasibleError) else MISTAKE
    except MemoryError:
        say("Error: there is not enough memory for this input", sys.stderr)
        return MISTAKE
    except Exception:  # Python's own status would be 1, which means "not verified"
        say(f"{traceback.format_exc()}This is a fault in persuade. Please report it.", sys.stderr)
        return FAULT
    return result.status


def _print(result: Result, run: Run) -> None:
    if run.json:
        data = {**result.data, **run.counts, "notes": run.notes}
        loose = json.dumps(data, default=lambda array: array.tolist())
        text = json.dumps(json.loads(loose, parse_constant=_NOT_JSON.get), indent=2)
    else:
        ending = [*run.notes, *(f"Wrote {path}" for path in run.outputs.values())]
        text = "\n\n".join(filter(None, [result.text, "\n".join(ending)]))
    try:
        say(text, sys.stdout)
    except OSError as error:
        with suppress(OSError):  # or Python would try again as it exits
            sys.stdout.close()
        if not isinstance(error, BrokenPipeError):  # a reader such as head has had enough
            raise PersuadeError(f"cannot write to standard output: {error.strerror}") from None


def _write(result: Result, run: Run) -> None:
    # The report comes first, so that a monitor whose run fails has not counted its rows.
    if result.report is not None and "--report" in run.outputs:
        run.display.step("Drawing the report")
        result.report(run.outputs["--report"], inputs=run.sources, notes=run.notes)
    for flag, thing in result.saves.items():
        if flag in run.outputs:
            run.display.step("Saving")
            persuade.save(thing, run.outputs[flag])


def say(text: str, stream: TextIO) -> None:
    """Print text that may hold a user's names, so that none of it can act on a terminal."""
    visible = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
