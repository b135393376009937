"""A number of only 0 and 1 makes cells in an interaction, as a factor does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cylogit as cl

pytestmark = pytest.mark.filterwarnings("ignore::cylogit.AliasedColumnWarning")

CELLS = pd.DataFrame(
    {"arm": ["a", "a", "b", "b"], "old": [0, 0, 1, 1], "high": [0, 1, 0, 1], "k": [20, 30, 40, 70]}
).assign(n=100)


@pytest.mark.parametrize("empty", range(4))
@pytest.mark.parametrize("formula", ["k ~ arm * high", "k ~ old * high"])
@pytest.mark.parametrize("in_batches", [False, True])
def test_an_empty_cell_has_no_score_and_the_others_have_their_rates(
    formula, empty, in_batches, tmp_path
):
    rows = CELLS.drop(index=empty)
    if in_batches:
        fit = cl.fit_batches(lambda: [rows[:1], rows[1:]], formula=formula, trials="n")
    else:
        fit = cl.fit_formula(formula, rows, trials="n")
    fit.save(tmp_path / "model.json")
    model, rates = cl.load(tmp_path / "model.json"), (rows.k / 100).reindex(CELLS.index)
    with pytest.raises(cl.InputError, match="no row fitted had that combination"):
        model.probability(CELLS)
    assert_allclose(model.probability(CELLS, unknown="nan"), rates)
    assert_allclose(list(map(model.scorer(unknown="nan"), CELLS.to_dict("records"))), rates)


def test_without_the_main_effect_the_intercept_gives_the_empty_cell():
    fit = cl.fit_formula("k ~ arm:high", CELLS.drop(index=0), trials="n")
    assert_allclose(fit.probability(CELLS), [0.4, 0.3, 0.4, 0.7])


def test_a_number_with_a_third_value_in_any_batch_makes_no_cells():
    rows = CELLS.assign(high=[1, 2, 0, 1])
    fit = cl.fit_batches(lambda: [rows[2:], rows[:2]], formula="k ~ arm * high", trials="n")
    at_zero = 2 * np.log(20 / 80) - np.log(30 / 70)
    assert_allclose(fit.log_odds({"arm": ["a"], "high": [0]}), [at_zero])
