"""The questions that the publisher of a forecast asks."""
