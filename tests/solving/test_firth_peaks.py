"""Fits whose objective is hard to place: several peaks, or one too flat for float64."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit

import cylogit as cl


def penalised_loss(params, design, y):
    eta = design @ params
    root_curvature = np.exp((log_expit(eta) + log_expit(-eta)) / 2)
    pivots = np.linalg.qr(design * root_curvature[:, None], mode="r").diagonal()
    return -log_expit(np.where(y, eta, -eta)).sum() - np.log(np.abs(pivots) + 1e-300).sum()


@pytest.mark.parametrize("seed", range(30))
def test_firth_reaches_the_highest_peak_that_scipy_finds(seed):
    rng = np.random.default_rng(seed)
    x = np.exp(2 * rng.normal(size=12))
    y = rng.random(12) < cl.sigmoid(2 * (x - np.median(x)))
    design = np.c_[np.ones(12), x]
    peaks = [
        minimize(penalised_loss, [0, slope], (design, y), method="Nelder-Mead").fun
        for slope in (0, 0.01, 0.1, 1, 5)
    ]
    assert penalised_loss(cl.fit(x, y, firth=True).params, design, y) <= min(peaks) + 1e-6


def test_a_coefficient_that_only_rounding_would_place_is_refused(rng):
    # The dummy's two rows have residuals of 1 and -1 for any coefficient from about -20 to 20.
    dummy = np.arange(60) < 2
    y = np.r_[True, False, rng.random(58) < 0.5]
    with pytest.raises(cl.ConvergenceError, match="extreme offsets"):
        cl.fit(1.0 * dummy, y, offset=np.r_[-70.0, 60.0, np.zeros(58)])
