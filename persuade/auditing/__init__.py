"""The side of the one who receives a forecast: its worst case, a contract for it, and its audit."""

from persuade.auditing.audits import audit
from persuade.auditing.contracts import Compliance, Contract, Terms, contract
from persuade.auditing.findings import AgentAudit, Audit, Comparison, Curves
from persuade.auditing.worst_cases import WorstCase, worst_case

__all__ = [
    "AgentAudit",
    "Audit",
    "Comparison",
    "Compliance",
    "Contract",
    "Curves",
    "Terms",
    "WorstCase",
    "audit",
    "contract",
    "worst_case",
]
