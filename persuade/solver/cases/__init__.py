"""The method for `Cases`: pool them into bins, price the signals, and split where that gains.

`search.py` is the loop. docs/method.md has the linear program and the bound.
"""
