"""What `score`, `compare` and `recalibrate` use for forecasts of a number."""
