"""R's figures for ordinal and conditional fits, and the tables that they come from.

To make them again, from the tests folder: python -m reference.families.figures
"""

from functools import partial
from pathlib import Path

from reference.figures import compute, load_block, load_table

FOLDER = Path(__file__).parent
TABLES = (
    ("housing", "MASS", "housing"),
    ("values", "carData", "WVS"),
    ("infert", "datasets", "infert"),
    ("bacteria", "MASS", "bacteria"),
    ("births", "MASS", "birthwt"),
)
table = partial(load_table, TABLES)
from_r = partial(load_block, FOLDER)

if __name__ == "__main__":
    compute(FOLDER, TABLES)
