"""The place where pickles from release 0.1.0 look for `States`."""

from persuade.data.states import States

__all__ = ["States"]
