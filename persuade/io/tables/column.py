"""A column to read, and the kinds that one can be."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from persuade import checks as check
from persuade.errors import Setting

Kind: TypeAlias = Literal[
    "probability", "number", "positive", "non-negative", "weight", "outcome", "label", "time"
]


@dataclass(frozen=True)
class Column:
    """A column to read.

    Attributes
    ----------
    name : str
        Its name in the header. Letter case, spaces and underscores may differ.
    kind : str
        What it holds. A ``"probability"``, a finite ``"number"``, a ``"positive"`` or
        ``"non-negative"`` one, a ``"weight"`` and a binary ``"outcome"`` are read as float64.
        A ``"label"`` names a group or a case, and is read as an object array of `str`.
        A ``"time"`` orders the rows. It is read as ``datetime64[us]``, in UTC if it has a zone,
        or as float64 if the column holds plain numbers, such as years or steps.
    rising : bool, default False
        Whether a value below that of the column read just before it is a mistake, as it is
        among quantiles.
    optional : bool, default False
        Whether a row may miss this value and still be used. The value is then NaN, NaT or None.
    remedy : Setting, optional
        A setting of the caller's that an error about this column's values should mention.

    Examples
    --------
    >>> Column("rain", "outcome")
    Column(name='rain', kind='outcome', rising=False, optional=False, remedy=None)
    """

    name: str
    kind: Kind
    rising: bool = False
    optional: bool = False
    remedy: Setting | None = None

    def __post_init__(self) -> None:
        check.choice("kind", self.kind, get_args(Kind))
