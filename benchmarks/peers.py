"""Other libraries' unpenalised fits, and the check that a fit reached the optimum."""

import platform
from functools import partial

import numpy as np
from scipy.special import expit

TOLERANCES = (1e-4, 1e-6, 1e-8)


def with_ones(X):
    """X after a column of ones."""
    return np.column_stack([np.ones(len(X)), X])


def params_of(estimator):
    """The intercept and coefficients of a fitted estimator in scikit-learn's style."""
    return np.r_[estimator.intercept_, np.ravel(estimator.coef_)]


def ladder(make_estimator, X, y, tolerances=TOLERANCES):
    """Calls that fit make_estimator(tol=...) at ever tighter tolerances, giving its params."""
    return [lambda tol=tol: params_of(make_estimator(tol=tol).fit(X, y)) for tol in tolerances]


def near(answer, std_errors):
    """A check that every coefficient lies within 1e-3 standard errors of the answer."""
    return lambda params: bool(np.all(np.abs(params - answer) <= 1e-3 * std_errors))


def near_optimum(X, y, start):
    """`near` for the maximum likelihood estimate, which NumPy finds from `start`."""
    design, params = with_ones(X), start
    for _ in range(20):
        probability = expit(design @ params)
        weighted = design * np.sqrt(probability * (1 - probability))[:, None]
        covariance = np.linalg.inv(weighted.T @ weighted)
        step = covariance @ ((y - probability) @ design)
        params, std_errors = params + step, np.sqrt(covariance.diagonal())
        if np.all(np.abs(step) < 1e-5 * std_errors):
            return near(params, std_errors)
    raise ArithmeticError("Newton's method did not settle")


def unpenalised(X, y):
    """Every peer's maximum likelihood fit, the likeliest winners first.

    Peers that need a column of ones are given it outside the timing.
    """
    import fastlr
    import glum
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    def scikit_learn(solver, C=np.inf):
        return ladder(partial(LogisticRegression, C=C, solver=solver, max_iter=200), X, y)

    design = with_ones(X)
    peers = {
        "scikit-learn newton-cholesky": scikit_learn("newton-cholesky"),
        "statsmodels": lambda: sm.Logit(y, design, check_rank=False).fit(disp=0).params,
        "fastlr": [
            lambda tol=tol: np.ravel(fastlr.fastlr(design, y, tol=tol).coefficients)
            for tol in (1e-2, *TOLERANCES)
        ],
        "glum": ladder(
            lambda tol: glum.GeneralizedLinearRegressor(family="binomial", gradient_tol=tol), X, y
        ),
        "scikit-learn lbfgs": scikit_learn("lbfgs"),
        "scikit-learn newton-cg": scikit_learn("newton-cg"),
    }
    # These two cannot be interrupted, and take minutes to miss the answer on large raw inputs.
    if X.size <= 1_000_000:
        peers["scikit-learn liblinear"] = scikit_learn("liblinear", C=1e12)
        if platform.machine() == "x86_64":
            from sklearnex.linear_model import LogisticRegression as Accelerated

            accelerated = partial(Accelerated, C=1e12, max_iter=200)
            peers["scikit-learn-intelex"] = ladder(accelerated, X, y)
    return peers
