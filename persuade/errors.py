"""The errors and the warning that the package raises."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    """A setting that an error names, and the value that would cure the error if one is known.

    Examples
    --------
    >>> skip = Setting("skip", 2)
    >>> skip.as_argument(), skip.as_flag(), skip.as_key()
    ('skip=2', '--skip 2', 'skip = 2')
    """

    name: str
    value: str | int | bool | None = None

    def as_argument(self) -> str:
        """Return it as it is written in a Python call."""
        return self.name if self.value is None else f"{self.name}={self.value!r}"

    def as_flag(self) -> str:
        """Return it as it is typed in a shell."""
        flag = "--" + self.name.replace("_", "-")
        if self.value is None or self.value is True:
            return flag
        return f"{flag} {shlex.quote(str(self.value))}"

    def as_key(self) -> str:
        """Return it as it is written in a problem file."""
        if self.value is None:
            return self.name
        return f"{self.name} = {json.dumps(self.value, ensure_ascii=False)}"


class PersuadeError(ValueError):
    """Bad input, or a request that cannot be met. The message names the cause."""

    def worded(self, spell: Callable[[Setting], str]) -> str:
        """Return the message, with each `Setting` among its parts written by `spell`."""
        return "".join(spell(p) if isinstance(p, Setting) else str(p) for p in self.args)

    def __str__(self) -> str:
        return self.worded(Setting.as_argument)


class InfeasibleError(PersuadeError):
    """No predictor meets the request. The message says what is attainable."""


class SolverError(PersuadeError):
    """The arithmetic broke down on a valid request, so there is no answer to trust."""


class PersuadeWarning(UserWarning):
    """A result is valid but weaker than was asked for, such as a gap above ``tol``."""
