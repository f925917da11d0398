"""Statistics of forecasts and outcomes. Nothing here knows a predictor.

- `sample`: the rows, and their table by forecast, which is all that most statistics need.
- `estimates`: figures with confidence intervals, and the logistic regression behind two of them.
- `null`: the tables that a calibrated forecaster would give, and their errors.
- `significance`: score tests, and p-values against those tables.
- `dependence`: clusters that rows plainly have.
- `betting`: confidence bounds that hold at every sample size.
"""
