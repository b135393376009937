"""The path by which pickles of release 0.1.0 name Table."""

from cylogit.table import Table

__all__ = ["Table"]
