"""The audit of forecasts of three or more outcomes, built from yes-or-no audits."""
