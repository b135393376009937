"""Many fits in one call."""

from cylogit.many.group_fits import GroupFits
from cylogit.many.groups import fit_groups
from cylogit.many.scanning import scan

__all__ = ["GroupFits", "fit_groups", "scan"]
