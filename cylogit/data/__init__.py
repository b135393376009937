"""Any input to a Design and an Outcome, with all the checking of data."""

from cylogit.data.design import Design
from cylogit.data.outcome import Outcome
from cylogit.data.sample import (
    Sample,
    read_design,
    read_formula_sample,
    read_groups,
    read_offset,
    read_sample,
    read_threads,
)
from cylogit.data.schema import Schema
from cylogit.data.survey import Survey, read_batch, survey_batch
from cylogit.data.terms import Basis, Factor, Numeric, Term

__all__ = [
    "Basis",
    "Design",
    "Factor",
    "Numeric",
    "Outcome",
    "Sample",
    "Schema",
    "Survey",
    "Term",
    "read_batch",
    "read_design",
    "read_formula_sample",
    "read_groups",
    "read_offset",
    "read_sample",
    "read_threads",
    "survey_batch",
]
