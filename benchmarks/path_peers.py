"""Lasso paths by peers that run in another process, which times the fit alone.

glmnet needs `Rscript` on the path. adelie needs NumPy 1, so name the Python of an environment that
has it in ADELIE_PYTHON. Each function returns the seconds and a row of params for each penalty, or
None if the peer is not installed.
"""

import os
import shutil
import subprocess

import numpy as np
from scipy import sparse

GLMNET = """
if (!requireNamespace("glmnet", quietly = TRUE)) quit()
read <- function(name, what = "double") readBin(name, what, file.size(name))
y <- read("y")
X <- if (file.exists("indptr")) {
  starts <- read("indptr", "integer")
  Matrix::sparseMatrix(i = read("indices", "integer"), p = starts, x = read("values"),
                       dims = c(length(y), length(starts) - 1), index1 = FALSE)
} else matrix(read("values"), length(y))
lambda <- read("lambda")
run <- function(X, lambda) suppressWarnings(glmnet::glmnet(
  X, y, "binomial", lambda = lambda, standardize = FALSE, thresh = TOLERANCE, maxit = 1e7))
invisible(run(X[, 1:2], lambda[1]))  # The first call loads code.
started <- Sys.time()
fit <- run(X, lambda)
seconds <- as.numeric(Sys.time() - started, units = "secs")
writeBin(c(seconds, as.vector(coef(fit))), "result")
"""

ADELIE = """
import os, time
import adelie, numpy as np
y, penalties = np.fromfile("y"), np.fromfile("lambda")
X = np.fromfile("values").reshape(-1, len(y)).T
started = time.perf_counter()
state = adelie.grpnet(
    X, adelie.glm.binomial(y), lmda_path=penalties, early_exit=False, progress_bar=False,
    tol=TOLERANCE, irls_tol=TOLERANCE, n_threads=len(os.sched_getaffinity(0)),
)
seconds = time.perf_counter() - started
np.r_[seconds, np.c_[state.intercepts, state.betas.toarray()].ravel()].tofile("result")
"""


def glmnet(folder, X, y, penalties, tolerance):
    """R's glmnet."""
    return _run(shutil.which("Rscript"), GLMNET, folder, X, y, penalties, tolerance)


def adelie(folder, X, y, penalties, tolerance):
    """adelie, on a dense X."""
    return _run(os.environ.get("ADELIE_PYTHON"), ADELIE, folder, X, y, penalties, tolerance)


def _run(interpreter, script, folder, X, y, penalties, tolerance):
    if interpreter is None:
        return None
    if sparse.issparse(X):
        X = X.tocsc()
        X.indices.astype(np.int32).tofile(folder / "indices")
        X.indptr.astype(np.int32).tofile(folder / "indptr")
    (X.data if sparse.issparse(X) else X.T).tofile(folder / "values")
    y.astype(float).tofile(folder / "y")
    (penalties / len(y)).tofile(folder / "lambda")
    (folder / "script").write_text(script.replace("TOLERANCE", repr(tolerance)))
    subprocess.run([interpreter, "script"], cwd=folder, check=True)
    if not (folder / "result").exists():
        return None
    result = np.fromfile(folder / "result")
    return result[0], result[1:].reshape(-1, 1 + X.shape[1])
