"""Exact fits to rows that come in parts: batches from a stream, or Dask's partitions."""

from cylogit.batches.stream import fit_batches

__all__ = ["fit_batches"]
