"""Problems in TOML. One error lists all of a file's mistakes, each with its key."""

from __future__ import annotations

import glob
import io
import json
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from persuade.errors import PersuadeError
from persuade.io.problems.keys import Key, Mistakes, OptionKeys, PriorKeys, TopKeys, validated
from persuade.io.problems.parts import SPREAD_KEYS, Builder
from persuade.io.problems.table_prior import TablePrior
from persuade.io.tables.table import PARQUET_SUFFIXES
from persuade.model.prior import Prior
from persuade.model.utilities import Preferences

MAX_BYTES = 10_000_000
_MAX_LISTED = 50
_SECTION_OF = dict.fromkeys(OptionKeys.model_fields, "options") | dict.fromkeys(
    PriorKeys.model_fields, "prior"
)


@dataclass(frozen=True, eq=False)
class ProblemFile:
    """A checked problem. No row of a table has been read yet.

    `prior` and `eps` are None only if the file has none and they were not needed.
    """

    path: str
    prior: Prior | TablePrior | None
    utilities: Preferences
    eps: float | None
    norm: float
    options: OptionKeys
    #: The prior in a few words.
    origin: str
    #: Every file that the problem names, used or not, and the problem itself.
    inputs: tuple[str, ...]


def read_problem(
    path: str,
    *,
    needs: Collection[str] = ("eps", "prior", "principal"),
    flags: Mapping[str, Any] | None = None,
    tables: Sequence[str] = (),
) -> ProblemFile:
    r"""Read and check a problem file.

    Parameters
    ----------
    path : str
        Tables that the file names are relative to its folder.
    needs : collection of {"eps", "prior", "principal", "agent", "max_loss"}
        What the job cannot do without. Payoffs of the principal that are not needed may be
        absent, and are then 0.
    flags : mapping, optional
        Values that replace the file's, by key. None replaces nothing.
    tables : sequence of str
        Files that replace the prior's table.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "judge.toml"
    >>> _ = path.write_text("esp = 0.1\n[prior]\nstates = [0, 2]\n")
    >>> read_problem(str(path), flags={"eps": 0.1})
    Traceback (most recent call last):
    persuade.errors.PersuadeError: ...judge.toml has 3 mistakes:
      esp: there is no such key here. Did you mean eps?
      prior.states[2]: it must be at least 0 and at most 1, but is 2
      utilities: it is missing. Describe the agent under [utilities], or several as [[population]]
    """
    document = _document(path)
    named = _located(document, os.path.dirname(path))
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    flagged = _override(document, given, tables)
    mistakes: Mistakes = []
    top = validated(TopKeys, document, (), mistakes)
    if "eps" in needs and "eps" not in document:
        mistakes.append((("eps",), "it is missing. Put it above every [section], or pass --eps"))
    builder = Builder(mistakes, needs_principal="principal" in needs)
    prior, origin = None, ""
    if "prior" in needs:
        if "prior" not in document:
            mistakes.append((("prior",), "it is missing. Add a [prior] section"))
        elif top.prior is not None:
            prior, origin = builder.prior(top.prior)
    utilities = builder.preferences(document, top)
    options = validated(OptionKeys, top.options or {}, ("options",), mistakes)
    if "max_loss" in needs and "max_loss" not in (top.options or {}):
        mistakes.append((("options", "max_loss"), "it is missing. Add it, or pass --max-loss"))
    if "agent" in needs and "predictions" in (top.utilities or {}):
        mistakes.append((("utilities",), "this command needs an agent: give agent or thresholds"))
    builder.check_caps(options, utilities)
    if mistakes or utilities is None:
        raise PersuadeError(_listed(path, mistakes, flagged))
    inputs = (path, *named, *tables)
    return ProblemFile(path, prior, utilities, top.eps, top.norm, options, origin, inputs)


def _document(path: str) -> dict[str, Any]:
    if path.lower().endswith((".csv", ".tsv", ".gz", ".xlsx", *PARQUET_SUFFIXES)):
        raise PersuadeError(
            f"{path} is a table, and a problem in TOML comes first. `persuade init` writes one"
        )
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise PersuadeError(
                f"{path} is larger than a problem file's limit of {MAX_BYTES // 10**6} MB."
                " Put a large prior in a table, and name that in the problem"
            )
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()  # any line ends
        return tomllib.loads(text)
    except OSError as error:
        raise PersuadeError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise PersuadeError(f"{path} is not UTF-8 text, which TOML is. Save it as UTF-8") from None
    except PersuadeError:
        raise
    except (ValueError, RecursionError) as error:
        raise PersuadeError(f"{path} is not valid TOML: {error}{_line(text, error)}") from None


def _line(text: str, error: Exception) -> str:
    """Show the line that tomllib could not read, with the usual cause."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().rpartition("\n")[2]
    code = line.partition(" #")[0]
    if re.search(r"[^\S \t]|[\u200b\ufeff]", code):
        advice = "It has a special space, as pasted text may. Type the line again"
    elif "\\" in code:
        advice = "Write a Windows path with / or in 'single quotes'"
    elif re.search("[\u2018\u2019\u201c\u201d\u201e]", code):
        advice = 'Use straight quotes, as in "text"'
    elif re.search(r"=\s*[-+]?\d*,\d|\d\s*%|[=\[,]\s*-?\.\d", code):
        advice = "Write numbers as in 0.05"
    else:
        advice = 'Each line is key = value, with text in "quotes". `persuade init` writes a sample'
    return f"\n  {line.strip()[:200]}\n{advice}"


def _located(document: dict[str, Any], folder: str) -> list[str]:
    """Make the prior's tables relative to the working folder, and expand their patterns."""
    prior = document.get("prior")
    if not isinstance(prior, dict):
        return []
    names = [prior["table"]] if isinstance(prior.get("table"), str) else prior.get("table")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return []
    paths = []
    for name in map(os.path.expanduser, names):
        literal = name if "://" in name else os.path.join(folder, name)
        found = os.path.exists(literal) or "\0" in name
        matches = [] if found else glob.glob(name, root_dir=folder or None, recursive=True)
        paths += [os.path.join(folder, match) for match in sorted(matches)] or [literal]
    prior["table"] = paths
    return paths


def _override(
    document: dict[str, Any], flags: Mapping[str, Any], tables: Sequence[str]
) -> set[Key]:
    """Put the flags into the document, and return their keys."""
    flags = {**flags, "table": list(tables)} if tables else flags
    prior = document.get("prior")
    if isinstance(prior, dict):
        rivals = {
            "table": (*SPREAD_KEYS, "mixture"),
            "probability": ("score", "outcome"),
            "score": ("probability",),
        }
        for key in (key for flag in flags for key in rivals.get(flag, ())):
            prior.pop(key, None)
    flagged: set[Key] = set()
    for key, value in flags.items():
        section = _SECTION_OF.get(key)
        target = document if section is None else document.setdefault(section, {})
        if isinstance(target, dict):
            both = isinstance(value, dict) and isinstance(target.get(key), dict)
            target[key] = target[key] | value if both else value
            flagged.add((key,) if section is None else (section, key))
    return flagged - {("prior", "table")}


def _listed(path: str, mistakes: Mistakes, flagged: set[Key]) -> str:
    def spelt(key: Key) -> str:
        if key[:2] in flagged:
            return "--" + str(key[:2][-1]).replace("_", "-")
        steps = (f"[{step + 1}]" if isinstance(step, int) else f".{_bare(step)}" for step in key)
        return "".join(steps)[1:]

    lines = [f"{spelt(key)}: {message}" for key, message in mistakes[:_MAX_LISTED]]
    if len(mistakes) == 1:
        return lines[0] if mistakes[0][0][:2] in flagged else f"{path}: {lines[0]}"
    lines += [f"and {len(mistakes) - _MAX_LISTED:,} more"] * (len(mistakes) > _MAX_LISTED)
    subject = path + " with its flags" * any(key[:2] in flagged for key, _ in mistakes)
    return "\n  ".join([f"{subject} has {len(mistakes):,} mistakes:", *lines])


def _bare(key: str) -> str:
    return key[:60] if re.fullmatch(r"[\w-]+", key) else json.dumps(key[:60], ensure_ascii=False)
