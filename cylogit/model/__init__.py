"""A model without its training data: scoring and export."""

from cylogit.model.model import Model

__all__ = ["Model"]
