"""Saved files: `files` has `save` and `load`, and `records` what every kind of record shares.

Each other module has the records of one kind of object.
"""
