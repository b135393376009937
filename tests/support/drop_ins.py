"""Data and settings for comparing the scikit-learn drop-ins with any supported version."""

import numpy as np
from sklearn import linear_model

HAS_PENALTY = getattr(linear_model.LogisticRegression(), "penalty", None) == "l2"  # Before 1.8.


def draw(rng, n_classes, n_rows=300, width=4):
    X = rng.standard_normal((n_rows, width))
    scores = X @ rng.normal(0, 1 / np.sqrt(width), (width, n_classes))
    return X + 1, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def mixed_penalty():
    """The keyword that makes the installed scikit-learn heed `l1_ratio`, if it needs one."""
    return {"penalty": "elasticnet"} if HAS_PENALTY else {}
