"""The data of a problem and of its answer. Nothing here solves anything."""
