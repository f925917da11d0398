"""The record of an auction's solution."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from persuade import checks as check
from persuade.auction.problem import TIE_BREAK, AuctionLog, AuctionProblem
from persuade.auction.rule import AuctionRule, BidPolicy, barred
from persuade.auction.solution import AuctionCertificate, AuctionSolution
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.io.saved.predictors import SavedNode, built_tree, saved_nodes
from persuade.io.saved.records import Masses, Numbers, Record, Rising, Since, matrix

#: No solve makes a price near this, and under it no score can overflow.
_MAX_PRICE = 1e100
#: The share by which the rules of version 2 part tied bids.
_FIRST_TIE_BREAK = 2.0**-40


def _require_bids(name: str, bids: Floats, values: Floats) -> None:
    check.require(name, bids, (bids >= 0) & (bids <= values), "from 0 to the value of a click")


class SavedAuctionProblem(Record):
    bidders: list[str]
    rates: list[Numbers]
    weights: Masses
    from_priors: bool
    values: Numbers
    eps: Numbers
    participation: bool

    @classmethod
    def fields_of(cls, problem: AuctionProblem) -> dict[str, Any]:
        return vars(problem.log) | {"rates": problem.log.rates.T}

    def build(self) -> AuctionProblem:
        if not len(self.bidders) == len(set(self.bidders)) == len(self.rates):
            raise PersuadeError("problem.bidders must have a distinct name for each list of rates")
        log = AuctionLog.of(dict(zip(self.bidders, self.rates, strict=True)), self.weights)
        log = replace(log, weights=self.weights, from_priors=self.from_priors)
        return AuctionProblem.of(log, self.values, self.eps, self.participation)


class SavedPolicy(Record):
    levels: Rising
    slopes: list[Numbers]
    gain_prices: Numbers

    def build(self, values: Floats, limits: Floats) -> BidPolicy:
        _require_bids("a policy's levels", self.levels, values.max())
        slopes = matrix("a policy's slopes", self.slopes, (len(values), len(self.levels)))
        matrix("a policy's gain_prices", [self.gain_prices], (1, len(values)))
        for numbers in (slopes, self.gain_prices):
            check.require("a policy", numbers, np.abs(numbers) < _MAX_PRICE, "of a moderate size")
        if not (barred(self.levels, limits) == 0).any(axis=1).all():
            raise PersuadeError("a policy must have a level within each bidder's limits")
        return BidPolicy(self.levels, slopes, self.gain_prices)


class SavedAuctionRule(Record):
    limits: list[Numbers]
    nodes: Annotated[list[SavedNode], Field(min_length=1)]
    profiles: list[Numbers]
    policies: list[SavedPolicy]
    tie_break: Annotated[float, Field(ge=0, le=TIE_BREAK), Since(3)] = _FIRST_TIE_BREAK

    @classmethod
    def fields_of(cls, rule: AuctionRule) -> dict[str, Any]:
        return {"nodes": saved_nodes(rule.tree, rule.lottery)}

    def build(self, values: Floats, truthful: bool) -> AuctionRule:
        limits = matrix("rule.limits", self.limits, (2, len(values)))
        profiles = matrix("rule.profiles", self.profiles, (len(self.profiles), len(values)))
        _require_bids("rule.limits", limits, values)
        _require_bids("rule.profiles", profiles, values)
        policies = tuple(each.build(values, limits) for each in self.policies)
        choices = len(profiles) + len(policies) + truthful
        tree, lottery = built_tree(self.nodes, len(values) + 1, choices)
        return AuctionRule(values, limits, tree, lottery, profiles, policies, self.tie_break)


class SavedAuctionCertificate(Record):
    edges: Numbers
    slopes: list[Numbers]
    gain_prices: Numbers


class SavedAuction(Record):
    since = 2
    revenue: float
    upper_bound: float
    ece: Numbers
    win_rates: Numbers
    gains: Numbers
    tol: PositiveFloat
    confidence: Annotated[float | None, Field(gt=0, lt=1), Since(3)] = None
    problem: SavedAuctionProblem
    rule: SavedAuctionRule
    certificate: SavedAuctionCertificate

    def build(self) -> AuctionSolution:
        problem, proof = self.problem.build(), self.certificate
        bidders, each = len(problem.values), [self.ece, self.win_rates, self.gains]
        matrix("ece, win_rates, gains and gain_prices", [*each, proof.gain_prices], (4, bidders))
        slopes = matrix("certificate.slopes", proof.slopes, (bidders, len(proof.edges) - 1))
        certificate = proof.made(AuctionCertificate, slopes=slopes)
        rule = self.rule.build(problem.values, truthful=self.confidence is not None)
        parts = {"problem": problem, "rule": rule, "certificate": certificate}
        return self.made(AuctionSolution, **parts, from_file=True)
