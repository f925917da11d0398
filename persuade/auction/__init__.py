"""Calibrated auctions: click predictions for bidders, within a budget of ECE.

After Du, Tang, Wang and Zhang, "Optimal Calibrated Signaling in Digital Auctions"
(arXiv 2507.17187). The budget, the method and the bound are derived here.
"""

from persuade.auction.solving import solve
from persuade.model.auction.replay import AuctionEvaluation
from persuade.model.auction.solution import AuctionSolution

__all__ = ["AuctionEvaluation", "AuctionSolution", "solve"]
