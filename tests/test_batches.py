"""fit_batches gives what a fit in memory gives, and what R gives."""

import pytest

import cylogit as cl
from support.batches import assert_same_fit, make_data, make_table


class Counted:
    """A source of slices of some arrays or a table, which counts its passes."""

    def __init__(self, size, table=None, **arrays):
        self.size, self.table, self.arrays, self.passes = size, table, arrays, 0

    def __call__(self):
        self.passes += 1
        n_rows = len(self.arrays["y"] if self.table is None else self.table)
        for start in range(0, n_rows, self.size):
            rows = slice(start, start + self.size)
            if self.table is None:
                yield {name: array[rows] for name, array in self.arrays.items()}
            else:
                yield self.table[rows]


@pytest.mark.parametrize("n_rows, most_passes", [(500, 2), (400_000, 5)])
@pytest.mark.parametrize("extra", ["", "weights", "offset", "trials", "sampling", "no intercept"])
def test_batches_give_the_fit_in_memory_in_few_passes(rng, n_rows, most_passes, extra):
    X, y = make_data(rng, n_rows)
    vectors, options = {}, {}
    if extra == "weights":
        vectors["weights"] = rng.integers(0, 4, n_rows)
    elif extra == "sampling":
        vectors["weights"], options["weight_type"] = rng.uniform(10, 50, n_rows), "sampling"
    elif extra == "trials":
        vectors["trials"] = rng.integers(0, 5, n_rows)
        y = rng.binomial(vectors["trials"], cl.sigmoid(X[:, 0]))
    elif extra:
        vectors["offset"], options["intercept"] = rng.normal(size=n_rows), extra == "offset"
    source = Counted(n_rows // 7, X=X, y=y, **vectors)
    assert_same_fit(cl.fit_batches(source, **options), cl.fit(X, y, **vectors, **options))
    assert source.passes <= most_passes + (extra == "sampling")


@pytest.mark.parametrize("n_rows", [600, 300_000])
def test_a_formula_meets_levels_and_labels_late(rng, n_rows):
    table = make_table(rng, n_rows).sort_values(["ill", "site"], ascending=False)
    formula = "ill ~ site * age + np.log(dose) + I(age > 55)"
    source = Counted(n_rows // 11, table)
    assert_same_fit(cl.fit_batches(source, formula=formula), cl.fit_formula(formula, table))
    assert source.passes <= 5
