"""The best rule that never falls and never draws lots, as a shortest path under constraints.

`blocks` cuts the ordered inputs. `graph` has an arc for each run of blocks that a cell could take,
and `steps` divides a run where only some predictions are allowed. `prices` bounds the best path,
`labels` searches below that bound, and `deepening` decides how far. `method` serves the driver.
"""
