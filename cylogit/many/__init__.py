"""Many fits in one call."""

from cylogit.many.group_fits import GroupFits
from cylogit.many.groups import fit_groups

__all__ = ["GroupFits", "fit_groups"]
