"""Helpers for tests of how data is read."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

# Each makes a table from a dict of columns.
TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "dict": dict}


def dense(design):
    """Every row of a design, as the kernels read it."""
    return design.matrix.take(np.arange(design.n_rows))
