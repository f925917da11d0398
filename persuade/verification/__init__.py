"""Check a solution from its own evidence, with none of the solver's code."""

from persuade.verification.results import Check, Structure, Verification
from persuade.verification.structure import verify_structure
from persuade.verification.verifier import verify

__all__ = ["Check", "Structure", "Verification", "verify", "verify_structure"]
