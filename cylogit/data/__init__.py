"""Any input to a Design and an Outcome, with all the checking of data.

The modules at this level say what columns, levels, terms and a schema are. A table then passes
through four stages, each of which imports only from those before it:

reading     any container to a Frame of columns
learning    the rows that count to an Outline, and that to a Schema; `formulas` is its front end
encoding    a Schema and a Frame to a Design
samples     the outcome, and the Sample that joins it to the Design

New rows skip learning: `Schema.design` takes them from reading straight to encoding.
"""

from typing import TYPE_CHECKING

from cylogit.arguments import read_threads
from cylogit.lazy import lazy_names

if TYPE_CHECKING:
    from cylogit.data.encoding.design import Design
    from cylogit.data.reading.vectors import read_groups, read_ids, read_offset
    from cylogit.data.samples.inventory import read_batch
    from cylogit.data.samples.outcome import Outcome
    from cylogit.data.samples.sample import Sample, read_design, read_formula_sample, read_sample
    from cylogit.data.schema import Schema
    from cylogit.data.terms import Basis, Factor, Numeric, Term

__all__ = ["Basis", "Design", "Factor", "Numeric", "Outcome", "Sample", "Schema", "Term"]
__all__ += ["read_batch", "read_design", "read_formula_sample", "read_groups", "read_ids"]
__all__ += ["read_offset", "read_sample", "read_threads"]

# A process that only scores arrays never pays to import the readers.
_HOMES = {
    "Design": "encoding.design",
    "Outcome": "samples.outcome",
    "Schema": "schema",
    "read_batch": "samples.inventory",
    **dict.fromkeys(["read_groups", "read_ids", "read_offset"], "reading.vectors"),
    **dict.fromkeys(["Sample", "read_design", "read_formula_sample"], "samples.sample"),
    "read_sample": "samples.sample",
    **dict.fromkeys(["Basis", "Factor", "Numeric", "Term"], "terms"),
}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals(), _HOMES)
