"""A solver that is turned to other rows, takes vectors of penalties, and stops at a tolerance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cylogit._core import Matrix, Parametrisation, Rows, Solver, tally
from support.generate import overlapping_classes, separated_classes


def rows_of(X, y, **options):
    return Rows(Matrix(len(X), X), y, **options)


def new_solver(rows, centre=None, **options):
    return Solver(rows, Parametrisation(rows, tally(rows), centre), **options)


@pytest.mark.parametrize("penalty", [{}, {"l1": 2.0}, {"l2": 2.0}, {"firth": 1.0}], ids=str)
def test_earlier_runs_leave_no_trace(rng, penalty):
    centre = np.zeros(4)
    solver = new_solver(rows_of(*separated_classes(rng)), centre, **penalty)
    solver.run()
    for n_rows, weight in [(60, 1), (30_000, 1), (500, 64), (90, 1)]:
        rows = rows_of(*overlapping_classes(rng, n_rows), weights=np.full(n_rows, weight))
        solver.turn_to(rows)
        fresh = new_solver(rows, centre, **{name: size / weight for name, size in penalty.items()})
        assert solver.run() == fresh.run() == "converged"
        assert_array_equal(solver.params, fresh.params)
        assert solver.sweeps == fresh.sweeps


def test_rows_with_other_columns_are_refused(rng):
    solver = new_solver(rows_of(*overlapping_classes(rng)))
    with pytest.raises(ValueError, match="other columns"):
        solver.turn_to(rows_of(*overlapping_classes(rng, n_features=5)))


@pytest.mark.parametrize("matrix_free", [False, True])
@pytest.mark.parametrize(("l1", "l2"), [(3.0, 0.0), (0.0, 3.0), (2.0, 2.0)])
def test_weighing_a_penalty_is_rescaling_its_column(rng, l1, l2, matrix_free):
    X, y = overlapping_classes(rng)
    scales = np.array([0, 0.5, 1, 2, 8])
    weighed = new_solver(rows_of(X, y), l1=l1 * scales, l2=l2 * scales**2, matrix_free=matrix_free)
    rescaled = new_solver(rows_of(X / scales[1:], y), l1=l1, l2=l2)
    assert weighed.run() == rescaled.run() == "converged"
    assert_allclose(weighed.params[1:] * scales[1:], rescaled.params[1:], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"l2": 1.0}, {"l2": 1.0, "matrix_free": True}], ids=str)
def test_a_loose_tolerance_saves_sweeps_and_is_met(rng, options):
    X, y = overlapping_classes(rng, 3000, 30)
    tight, loose = (new_solver(rows_of(X, y), tolerance=size, **options) for size in (0, 1e-2))
    assert tight.run() == loose.run() == "converged"
    assert loose.sweeps < tight.sweeps
    assert np.abs(X @ (loose.params - tight.params)[1:]).max() < 1e-2
