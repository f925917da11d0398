"""The record of a monotone solution's certificate."""

from __future__ import annotations

from pydantic import NonNegativeFloat, PositiveFloat

from persuade.errors import PersuadeError
from persuade.io.saved.records import Numbers, Record, require_rising
from persuade.model.monotone import MonotoneCertificate
from persuade.model.problem import Problem


class SavedMonotone(Record):
    since = 2

    cuts: Numbers
    budget_price: NonNegativeFloat
    rail_prices: Numbers
    value_step: NonNegativeFloat
    scale: PositiveFloat

    def build(self, problem: Problem) -> MonotoneCertificate:
        require_rising("monotone_certificate.cuts", self.cuts)
        rails = (problem.min_agent_value is not None) + len(problem.max_action_rates)
        if len(self.rail_prices) != rails:
            raise PersuadeError("monotone_certificate.rail_prices must be one for each guard rail")
        return MonotoneCertificate(**dict(self))
