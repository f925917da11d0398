"""The side of the one who receives a forecast: its worst case, a contract for it, and its audit."""

from persuade.auditing._audit import audit
from persuade.auditing._contract import Compliance, Contract, Terms, contract
from persuade.auditing._findings import AgentAudit, Audit, Comparison, Curves
from persuade.auditing._worst_case import WorstCase, worst_case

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
