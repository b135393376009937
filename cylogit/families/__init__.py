"""The families of logistic regression. A new one is a Family, a Link and its kernel."""

from cylogit.families.base import Family
from cylogit.families.binomial import Binomial
from cylogit.families.conditional import Conditional
from cylogit.families.multinomial import Multinomial
from cylogit.families.ordinal import Ordinal

__all__ = ["FAMILIES", "Family"]

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Binomial(), Multinomial(), Ordinal(), Conditional())
}
