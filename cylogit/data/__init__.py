"""Any input to a Design and an Outcome, with all the checking of data."""

from typing import TYPE_CHECKING

from cylogit.lazy import lazy_names

if TYPE_CHECKING:
    from cylogit.data.design import Design
    from cylogit.data.outcome import Outcome
    from cylogit.data.sample import (
        Sample,
        read_design,
        read_formula_sample,
        read_groups,
        read_ids,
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
    "read_ids",
    "read_offset",
    "read_sample",
    "read_threads",
    "survey_batch",
]

# A process that only scores arrays never pays to import the readers.
_HOMES = {
    "Design": "design",
    "Outcome": "outcome",
    "Schema": "schema",
    **dict.fromkeys(["Sample", "read_design", "read_formula_sample", "read_groups"], "sample"),
    **dict.fromkeys(["read_ids", "read_offset", "read_sample", "read_threads"], "sample"),
    **dict.fromkeys(["Survey", "read_batch", "survey_batch"], "survey"),
    **dict.fromkeys(["Basis", "Factor", "Numeric", "Term"], "terms"),
}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals(), _HOMES)
