"""One checker for each kind of certificate, and the one place where it is chosen.

A checker takes the `Recount` of a solution and returns what its certificate proves. To add a
kind, write its checker in a file of this folder and list it in `_CHECKERS`.
"""

from __future__ import annotations

from collections.abc import Callable

from persuade.model.monotone import MonotoneCertificate
from persuade.model.solution import Certificate
from persuade.verification.certificates.monotone import check_monotone
from persuade.verification.certificates.prices import check_prices
from persuade.verification.recount import Recount
from persuade.verification.results import Proved

_CHECKERS: dict[type, Callable[[Recount], Proved]] = {
    Certificate: check_prices,
    MonotoneCertificate: check_monotone,
}


def check_certificate(recount: Recount) -> Proved:
    """Check the certificate of a solution whose predictor is well formed."""
    checker = _CHECKERS.get(type(recount.solution.certificate))
    if checker is None:
        return Proved.nothing("the certificate is of a known kind")
    return checker(recount)
