"""An alarm for a stream of forecasts, which stays valid however often it is looked at.

- `batches`: checked rows in time order, grouped into what can be bet on.
- `bets`: the bets against the forecaster, whose wealth is the evidence.
- `records`: what is remembered of past rows, in constant memory.
- `monitors`: the public class, and `wording`: what it says.
"""
