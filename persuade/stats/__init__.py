"""Statistics of forecasts and outcomes. Nothing here knows a predictor.

- `sample`: the rows, in their own order. `labels` says which of them belong together.
- `table`: those rows summed by forecast, which is all that most statistics need.
- `statistics` and `ranges`: figures of a table. `results` has those that are more than a number.
- `draws`: the same figures, for many simulated tables at once.
- `null` and `flips`: the tables that a calibrated forecaster would give, and p-values against them.
- `contrasts`: score tests of the intercept, the slope and each range of forecasts.
- `estimates`: the usual figures of a risk model, with intervals.
- `dependence`: signs that rows are not independent.
- `betting`: confidence bounds that hold at every sample size.
"""
