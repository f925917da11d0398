"""Check a solution from its own evidence, with none of the solver's code."""

from persuade.verification._results import Check, Structure, Verification
from persuade.verification._structure import verify_structure
from persuade.verification._verify import verify

__all__ = ["Check", "Structure", "Verification", "verify", "verify_structure"]
