"""Second-price auctions on predicted click rates: the problem, the rule and the solution."""
