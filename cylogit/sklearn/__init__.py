"""scikit-learn's LogisticRegression, on cylogit's solver."""

from cylogit.extras import needs_extra

with needs_extra("sklearn"):
    from cylogit.sklearn.estimator import LogisticRegression

__all__ = ["LogisticRegression"]
