"""The estimator: scikit-learn's parameters and attributes around our fitting and scoring."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import _fit_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from cylogit._core import LOG_ODDS, log_sigmoid, score, sigmoid
from cylogit.data.sparse import check_structure, is_sparse
from cylogit.errors import InputError
from cylogit.sklearn import inputs
from cylogit.sklearn.training import Task, Trained, train

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from cylogit._core import Floats

L1_RATIOS = {"l2": 0.0, "l1": 1.0}
LEAST_C = 1e-200  # The coefficients have long since vanished, and 1 / C is still finite.
FEW_CLASSES = 32  # With fewer, scores are worth transposing before a softmax.
CALLER = 4  # The stack level of whoever called `fit`, from a method that it calls.


class LogisticRegression(linear_model.LogisticRegression):  # type: ignore[misc]
    """scikit-learn's logistic regression classifier, fitted to convergence by cylogit.

    It takes the same parameters, minimises the same objective and sets the same attributes.
    `solver`, `tol`, `max_iter`, `dual`, `intercept_scaling`, `random_state`, `verbose` and `n_jobs`
    make no difference, except that `max_iter=0` leaves the coefficients at their start.

    Where there is no optimum, as with separated classes and `C=np.inf`, `fit` gives a
    ConvergenceWarning that names the columns, and a finite model.

    Attributes
    ----------
    fit_ : cylogit.Fit
        Standard errors, odds ratios and the rest. Only after an unpenalised fit of two classes
        that reached its optimum.
    """

    @_fit_context(prefer_skip_nested_validation=True)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to dense or sparse X and the labels y, and return it."""
        l1, l2 = self._penalties()
        y = inputs.read_target(self, y)
        X = inputs.read_predictors(self, X, reset=True)
        classes, codes = inputs.read_classes(X, y)
        weights = inputs.read_weights(sample_weight, self.class_weight, classes, codes)
        names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        reweighted, intercept = self.class_weight is not None, bool(self.fit_intercept)
        task = Task(X, names, classes, codes, weights, reweighted, intercept, l1, l2)
        start = self._start(task)

        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        context = self._init_callback_context(max_subtasks=0)
        context.call_on_fit_task_begin(estimator=self, X=X, y=y, metadata=metadata)
        self._adopt(task, self._train(task, start))
        context.call_on_fit_task_end(
            estimator=self, X=X, y=y, metadata=metadata, reconstruction_attributes={}
        )
        return self

    def _inverse_strength(self) -> float:
        """`C`, or 1 / `alpha`, which replaces it from scikit-learn 1.10 on."""
        C = getattr(self, "C", "deprecated")
        if C == "deprecated":
            return 1 / float(self.alpha) if self.alpha else np.inf
        if hasattr(self, "alpha"):
            if self.alpha != 1:
                raise ValueError("You must set either 'alpha' or the deprecated 'C', but not both.")
            warnings.warn(
                "'C' was deprecated in version 1.10 of scikit-learn. Use alpha=1/C.",
                FutureWarning,
                stacklevel=CALLER + 1,
            )
        return float(C)

    def _penalties(self) -> tuple[float, float]:
        """cylogit's l1 and l2. The deprecated `penalty` overrides `l1_ratio`."""
        penalty, ratio = getattr(self, "penalty", "deprecated"), self.l1_ratio
        C = max(self._inverse_strength(), LEAST_C)
        if penalty != "deprecated":
            warnings.warn(
                "'penalty' was deprecated in version 1.8 of scikit-learn. Use l1_ratio, or "
                "C=np.inf for no penalty.",
                FutureWarning,
                stacklevel=CALLER,
            )
        elif ratio is None:
            warnings.warn(
                "'l1_ratio=None' was deprecated in version 1.8 of scikit-learn. Use 0.",
                FutureWarning,
                stacklevel=CALLER,
            )
        if penalty is None:
            if C not in (1, np.inf):
                warnings.warn("Setting penalty=None will ignore the C given.", stacklevel=CALLER)
            return 0.0, 0.0
        if penalty == "elasticnet" and ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        if penalty in L1_RATIOS:
            if ratio not in (None, L1_RATIOS[penalty]):
                warnings.warn(
                    f"Inconsistent values: penalty={penalty} with l1_ratio={ratio}. The penalty "
                    "is used.",
                    stacklevel=CALLER,
                )
            ratio = L1_RATIOS[penalty]
        ratio = float(ratio or 0)
        return ratio / C, (1 - ratio) / C

    def _start(self, task: Task) -> Floats | None:
        """The last fit's coefficients, for a warm start."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_
        if (shape := np.shape(np.atleast_2d(coef))) != _coef_shape(task):
            raise ValueError(
                f"warm_start=True, but coef_ has shape {shape} and this data needs "
                f"{_coef_shape(task)}. Clone the estimator, or set warm_start=False."
            )
        start = np.column_stack([self.intercept_, np.atleast_2d(coef)]).astype(np.float64)
        return start[:, int(not task.intercept) :]

    def _train(self, task: Task, start: Floats | None) -> Trained:
        if self.max_iter == 0:
            inputs.refuse_nonfinite(self, task.X)
            n_vectors, width = _coef_shape(task)
            params = np.zeros((n_vectors, task.intercept + width)) if start is None else start
            return Trained(params, 0, None, "max_iter=0, so nothing was fitted.")
        if task.weights is not None and not task.weights.all():
            inputs.refuse_nonfinite(self, task.X)  # The solver will not read every row.
        try:
            return train(task, start)
        except InputError as error:
            refusal = error
        inputs.refuse_nonfinite(self, task.X)
        raise refusal

    def _adopt(self, task: Task, trained: Trained) -> None:
        params = trained.params.astype(np.float32 if task.X.dtype == np.float32 else np.float64)
        self.classes_ = task.classes
        # Column-major, or each product with a sparse X would have to transpose it.
        self.coef_ = np.asfortranarray(params[:, int(task.intercept) :])
        self.intercept_ = params[:, 0].copy() if task.intercept else np.zeros_like(params[:, 0])
        self.n_iter_ = np.array([trained.n_iter], np.int32)
        self.__dict__.pop("fit_", None)
        if trained.fit is not None:
            trained.fit.to_record()  # Now, so that pickling works even once X has changed.
            self.fit_ = trained.fit
        if trained.trouble is not None:
            warnings.warn(trained.trouble, ConvergenceWarning, stacklevel=CALLER)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The log-odds of `classes_[1]` for each row, or with more classes a score for each."""
        return self._scores(X, by_class=False)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        scores = self.decision_function(X)
        places = scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_).take(places)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probability of each class, in the order of `classes_`, for each row."""
        scores = self._scores(X, by_class=True)
        if scores.ndim == 1:
            return _both_classes(sigmoid, scores)
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=1, keepdims=True)
        return np.ascontiguousarray(scores)

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        scores = self._scores(X, by_class=True)
        if scores.ndim == 1:
            return _both_classes(log_sigmoid, scores)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return np.ascontiguousarray(scores)

    def _scores(self, X: Any, by_class: bool) -> NDArray[Any]:
        """X @ coef_.T + intercept_. The attributes may have been set by hand, or sparsified.

        `by_class` prefers column-major scores, over whose short rows NumPy reduces much faster.
        """
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        coef = self.coef_
        if type(coef) is not np.ndarray or coef.ndim != 2 or coef.dtype.kind != "f":
            if is_sparse(X) and X.ndim == 2:
                check_structure(X)
            return super().decision_function(X)  # type: ignore[no-any-return]
        X = inputs.read_predictors(self, X, reset=False)
        is_dense, dtype = isinstance(X, np.ndarray), np.result_type(X.dtype, coef.dtype)
        scores: NDArray[Any]
        if is_dense and coef.shape == (1, X.shape[1]):
            intercept, out = np.asarray(self.intercept_).item(), np.empty(len(X), dtype)
            scores = score(
                X, np.ascontiguousarray(coef[0], np.float64), intercept, LOG_ODDS, None, out
            )
        else:
            with np.errstate(invalid="ignore"):
                scores = _product(X, coef, by_class)
            scores += self.intercept_
        # A NaN or an infinity in a row reaches all of its scores, so X need not be read twice.
        if not np.isfinite(scores if scores.ndim == 1 else scores[:, 0]).all():
            inputs.refuse_nonfinite(self, X)
        return scores

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Set callbacks, which are called as a fit begins and ends."""
        return super(linear_model.LogisticRegression, self).set_callbacks(*callbacks)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        tags.classifier_tags.multi_class = True
        return tags


def _coef_shape(task: Task) -> tuple[int, int]:
    return 1 if len(task.classes) == 2 else len(task.classes), task.X.shape[1]


def _product(X: Any, coef: NDArray[Any], by_class: bool) -> NDArray[Any]:
    if len(coef) == 1:
        return np.asarray(X @ coef[0])
    by_class &= len(coef) < FEW_CLASSES
    if by_class and isinstance(X, np.ndarray):
        return np.asarray(coef @ X.T).T
    return np.asarray(X @ coef.T, order="F" if by_class else "C")


def _both_classes(link: Callable[..., Any], log_odds: NDArray[Any]) -> NDArray[Any]:
    """link(-log_odds) beside link(log_odds), so that both tails keep their digits."""
    both = np.empty((len(log_odds), 2), log_odds.dtype)
    np.negative(log_odds, out=both[:, 0])
    both[:, 1] = log_odds
    link(both, out=both)
    return both
