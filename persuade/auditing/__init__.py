"""The side of the one who receives a forecast: its worst case, a contract for it, and its audit."""

from persuade.auditing.audits import audit
from persuade.auditing.compliance import Compliance
from persuade.auditing.contracts import Contract, Terms, contract
from persuade.auditing.findings import AgentAudit, Audit, AuditCurves, Measure
from persuade.auditing.prior_checks import Contradiction
from persuade.auditing.worst_cases import WorstCase, worst_case

__all__ = [
    "AgentAudit",
    "Audit",
    "AuditCurves",
    "Compliance",
    "Contract",
    "Contradiction",
    "Measure",
    "Terms",
    "WorstCase",
    "audit",
    "contract",
    "worst_case",
]
