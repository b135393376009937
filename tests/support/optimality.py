"""The conditions that single out a penalised optimum, worked out in NumPy."""

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax


def assert_optimal(params, X, y, l1=0, l2=0, weights=None, offset=None, intercept=True):
    """Check the Karush-Kuhn-Tucker conditions. A multinomial's params have a row for each class.

    Each column's force must balance to a millionth of the terms that make it up, which is free of
    its units. A coefficient that should be 0 and is merely small fails by the whole of l1.
    """
    X = X if sparse.issparse(X) else np.asarray(X, float)
    params = np.atleast_2d(params)
    coef = params[:, int(intercept) :].T
    log_odds = X @ coef + params[:, 0] * intercept
    if offset is not None:
        log_odds += offset[:, None]
    if len(params) == 1:
        residuals = np.where(y[:, None] > 0, -expit(-log_odds), expit(log_odds))
    else:
        own = np.arange(len(params)) == y[:, None]
        others = np.where(own, 0, softmax(log_odds, axis=1))
        residuals = others - own * others.sum(axis=1, keepdims=True)
    if weights is not None:
        residuals *= weights[:, None]
    tolerance = 1e-6 + 1e-14 * (abs(X) @ abs(coef)).max()  # The log-odds above are rounded too.
    if intercept:
        assert (abs(residuals.sum(axis=0)) <= tolerance * abs(residuals).sum(axis=0)).all()
        X = X if sparse.issparse(X) else X - np.median(X, axis=0)
    force = X.T @ residuals + l2 * coef
    excess = np.where(coef == 0, abs(force) - l1, abs(force + l1 * np.sign(coef)))
    terms = abs(X).T @ abs(residuals) + l1 + l2 * (abs(coef) + 1e-3 * abs(coef).max())
    assert (excess <= tolerance * terms).all(), np.max(excess / (terms + 1e-300))
