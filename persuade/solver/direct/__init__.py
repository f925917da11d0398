"""The direct linear program, with a variable for each state and cell. It is a cross-check."""
