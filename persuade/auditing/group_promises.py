"""Which ECE each group of an audit was promised."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from persuade.auditing.examination import Settings
from persuade.errors import PersuadeError
from persuade.text import first_few

_NAMED = 10


def eps_of_groups(names: Collection[Any], settings: Settings) -> list[float | None]:
    """Return the ECE to check in each group. The group "sex=female" may be given as "female"."""
    if settings.group_eps is None:
        return [settings.eps] * len(names)
    printed, found = list(map(str, names)), {}
    for key, eps in settings.group_eps.items():
        meant = [name for name in printed if name == str(key)]
        meant = meant or [name for name in printed if name.partition("=")[2] == str(key)]
        if len(meant) != 1:
            raise PersuadeError(
                f"there is a promise for {key!r}, but {len(meant) or 'none'} of the rows' groups"
                f" have that name. They are {first_few(printed, _NAMED)}"
            )
        if meant[0] in found:
            raise PersuadeError(f"there are two promises for {meant[0]}")
        found[meant[0]] = eps
    if lacking := [name for name in printed if name not in found]:
        raise PersuadeError(
            f"each group needs a promised ECE, but there is none for {first_few(lacking, _NAMED)}"
        )
    return [found[name] for name in printed]
