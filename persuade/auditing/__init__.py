"""The side of the one who receives a forecast: its worst case, a contract for it, and its audit."""

from persuade.auditing.audits import audit
from persuade.auditing.comparing.results import (
    AgentComparison,
    Comparison,
    ComparisonCurves,
    Lead,
    Pair,
    Standing,
)
from persuade.auditing.compliance import Compliance
from persuade.auditing.contracts import Contract, Terms, contract
from persuade.auditing.findings import AgentAudit, Audit, AuditCurves, Measure
from persuade.auditing.multiclass.results import ActionAudit, MulticlassAgentAudit, MulticlassAudit
from persuade.auditing.prior_checks import Contradiction
from persuade.auditing.promises import Promise
from persuade.auditing.worst_cases import WorstCase, worst_case
from persuade.stats.estimates import Performance
from persuade.stats.paired import Estimate

__all__ = [
    "ActionAudit",
    "AgentAudit",
    "AgentComparison",
    "Audit",
    "AuditCurves",
    "Comparison",
    "ComparisonCurves",
    "Compliance",
    "Contract",
    "Contradiction",
    "Estimate",
    "Lead",
    "Measure",
    "MulticlassAgentAudit",
    "MulticlassAudit",
    "Pair",
    "Performance",
    "Promise",
    "Standing",
    "Terms",
    "WorstCase",
    "audit",
    "contract",
    "worst_case",
]
