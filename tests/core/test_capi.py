"""Extensions in Cython and in C, built against cylogit as it is installed."""

import importlib.util
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cylogit as cl
from support.models import FORMULAS, awkward_people, fitted, of_family

pytestmark = pytest.mark.slow

IN_CYTHON = """# cython: freethreading_compatible=True
from cylogit cimport capi

def score(scorer, const double[:, ::1] rows, const double[::1] offsets, double[:, ::1] out):
    cdef const capi.cylogit_model* model = capi.model_of(scorer)
    cdef const double* shifts = NULL if offsets is None else &offsets[0]
    cdef Py_ssize_t i
    assert rows.shape[1] == model.n_variables
    with nogil:
        for i in range(rows.shape[0]):
            out[0, i] = capi.log_odds(model, &rows[i, 0], shifts[i] if shifts else 0)
            out[1, i] = capi.probability(model, &rows[i, 0], shifts[i] if shifts else 0)
        capi.probabilities(model, &rows[0, 0], rows.shape[0], shifts, &out[2, 0])

def classes(scorer, const double[::1] row, double[:, ::1] out):
    cdef const capi.cylogit_model* model = capi.model_of(scorer)
    capi.class_log_odds(model, &row[0], 0, &out[0, 0])
    capi.class_probabilities(model, &row[0], 0, &out[1, 0])
    return model.n_equations, model.n_classes

def workspace(n_columns, intercept=True, l2=0):
    return capi.new_workspace(n_columns, intercept, l2)

def fit(owner, const double[:, ::1] rows, const double[::1] y, double[:, ::1] out,
        const double[::1] weights, const double[::1] offsets):
    cdef capi.cylogit_fitter* fitter = capi.fitter_of(owner)
    cdef const double* own = NULL if weights is None else &weights[0]
    cdef const double* shifts = NULL if offsets is None else &offsets[0]
    cdef capi.cylogit_status status
    assert (rows.shape[1], out.shape[1]) == (fitter.n_columns, fitter.n_params)
    with nogil:
        status = capi.fit(fitter, &rows[0, 0], &y[0], rows.shape[0], own, shifts, &out[0, 0],
                          &out[1, 0])
    return {capi.CYLOGIT_OK: "ok", capi.CYLOGIT_BAD_INPUT: "bad input",
            capi.CYLOGIT_ONE_CLASS: "one class", capi.CYLOGIT_NEEDS_DIAGNOSIS: "doubt",
            capi.CYLOGIT_BUSY: "busy"}[status]
"""

IN_C = """
#include <cylogit/capi.h>

static PyObject *score(PyObject *module, PyObject *scorer) {
    const cylogit_model *model = cylogit_model_of(scorer);
    double row[] = {1, 2}, result;
    if (model == NULL)
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    result = cylogit_probability(model, row, 0.5);
    Py_END_ALLOW_THREADS
    return PyFloat_FromDouble(result);
}

static PyObject *fit(PyObject *module, PyObject *unused) {
    PyObject *workspace = cylogit_new_workspace(1, 1, 0.0);
    cylogit_fitter *fitter = workspace == NULL ? NULL : cylogit_fitter_of(workspace);
    double x[] = {0, 0, 0, 1, 1, 1}, y[] = {0, 0, 1, 0, 1, 1}, params[2];
    cylogit_status status;
    if (fitter == NULL)
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    status = cylogit_fit(fitter, x, y, 6, NULL, NULL, params, NULL);
    Py_END_ALLOW_THREADS
    Py_DECREF(workspace);
    return Py_BuildValue("idd", status == CYLOGIT_OK, params[0], params[1]);
}

static PyMethodDef methods[] = {
    {"score", score, METH_O, NULL}, {"fit", fit, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_c", NULL, 0, methods};

PyMODINIT_FUNC PyInit_in_c(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module != NULL)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
"""

SETUP = """
import sys
from Cython.Build import cythonize
from setuptools import Extension, setup

include = [sys.argv.pop()]
modules = [
    Extension(source.split(".")[0], [source], include_dirs=include, extra_compile_args=["-O0"])
    for source in ("in_cython.pyx", "in_c.c")
]
setup(ext_modules=cythonize(modules, include_path=include, language_level=3), py_modules=[])
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consumer")
    for name, text in {"in_cython.pyx": IN_CYTHON, "in_c.c": IN_C, "setup.py": SETUP}.items():
        (folder / name).write_text(text)
    command = [sys.executable, "setup.py", "build_ext", "--inplace", cl.get_include()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    functions = {}
    for name in ("in_cython", "in_c"):
        spec = importlib.util.spec_from_file_location(name, next(folder.glob(f"{name}.*so")))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        functions[name] = module.score
        functions[f"fit_{name}"] = module.fit
        if name == "in_cython":
            functions.update(classes=module.classes, workspace=module.workspace)
    return functions


def through_cython(built, scorer, rows, offsets=None):
    out = np.empty((3, len(rows)))
    built["in_cython"](scorer, rows, offsets, out)
    return out


def test_plain_c(built):
    assert built["in_c"](cl.Model([0.5, -2], 1).scorer()) == pytest.approx(expit(-2), rel=1e-15)


def test_threads_score_a_plain_model_at_once(built, rng):
    coef, X, offsets = rng.normal(size=21), rng.normal(size=(8, 5001, 21)), rng.normal(size=5001)
    scorer = cl.Model(coef, 0.3).scorer()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: through_cython(built, scorer, rows, offsets), X))
    for out, z in zip(found, X @ coef + 0.3 + offsets, strict=True):
        assert_allclose(out, [z, expit(z), expit(z)], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("unknown", "like"), [("raise", "nan"), ("zero", "zero")])
@pytest.mark.parametrize("terms", FORMULAS)
def test_formulas_match_the_batch_route(built, terms, unknown, like):
    model, table = fitted(terms), awkward_people()
    scorer, expected = model.scorer(unknown=unknown), model.probability(table, unknown=like)
    for name, codes in scorer.codes.items():
        table[name] = [codes.get(level, -1) for level in table[name]]
    rows = np.ascontiguousarray(table[list(scorer.variables)], float)
    assert_allclose(through_cython(built, scorer, rows)[1:], [expected] * 2, rtol=1e-11)


@pytest.mark.parametrize(("family", "n_equations"), [("multinomial", 3), ("ordinal", 1)])
def test_several_classes_have_their_own_functions(built, family, n_equations):
    model, row, out = of_family("x * z", family), np.array([0.5, 2.0]), np.empty((2, 3))
    assert built["classes"](model.scorer(), row, out) == (n_equations, 3)
    assert_allclose(out[0, :n_equations], model.log_odds(row).ravel(), rtol=1e-12)
    assert_allclose(out[1], model.probability(row)[0], rtol=1e-12)
    assert np.isnan(through_cython(built, model.scorer(), row[None])[1:]).all()


def test_a_batch_without_its_offsets_scores_nan(built):
    scorer = fitted("x", offset="z").scorer()
    assert np.isnan(through_cython(built, scorer, np.ones((3, 1)))[2]).all()


def test_refusals(built):
    with pytest.raises(TypeError, match=r"model\.scorer\(\)"):
        built["in_c"](cl.Model([1, 2]))
    with pytest.raises(cl.InputError, match=r"'np.cbrt\(x\)' cannot be expressed in the C API"):
        built["in_c"](fitted("z + np.cbrt(x)").scorer())


def fit_in_cython(built, workspace, X, y, weights=None, offset=None, intercept=True):
    out = np.zeros((2, X.shape[1] + intercept))
    return built["fit_in_cython"](workspace, X, y * 1.0, out, weights, offset), out


def test_a_fit_in_plain_c(built):
    assert_allclose(built["fit_in_c"](), [1, -np.log(2), np.log(4)], rtol=1e-10)


@pytest.mark.parametrize(("intercept", "l2"), [(True, 0), (False, 0), (True, 2.5)])
def test_threads_fit_at_once_as_fit_does(built, rng, intercept, l2):
    problems = []
    for k, n in enumerate(rng.integers(60, 3000, 48)):
        X = rng.normal(50 * intercept, 3, (n, 4))
        weights = 100.0 * rng.integers(0, 4, n) if k % 2 else None
        problems.append((X, rng.random(n) < 0.3, weights, rng.normal(size=n) if k % 3 else None))

    def fit_share(first):
        workspace = built["workspace"](4, intercept, l2)
        return [fit_in_cython(built, workspace, *p, intercept) for p in problems[first::4]]

    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(fit_share, range(4)))
    for k, (X, y, weights, offset) in enumerate(problems):
        status, (params, errors) = shares[k % 4][k // 4]
        options = {"weights": weights, "offset": offset, "intercept": intercept, "l2": l2}
        fit = cl.fit(X, y, weight_type="frequency", **options)
        assert status == "ok"
        assert_allclose(params, fit.params, rtol=1e-9)
        assert_allclose(errors, np.nan if l2 else fit.std_errors, rtol=1e-9)


def test_a_fit_succeeds_only_where_fit_has_nothing_to_diagnose(built, rng):
    workspace, statuses = built["workspace"](3), []
    for k in range(150):
        n = rng.integers(3, 30)
        X = rng.integers(0, 3, (n, 3)) * 10.0 ** rng.integers(-3, 4, 3) + 1e4 * (k % 2)
        if k % 3 == 0:
            X[:, 2] = X[:, 0] / 3 + X[:, 1] + 10.0 ** -rng.integers(2, 20) * rng.normal(size=n)
        y = rng.random(n) < 0.4
        status, out = fit_in_cython(built, workspace, X, y)
        statuses.append(status)
        if status == "ok":
            with warnings.catch_warnings(action="error"):
                assert_allclose(out[0], cl.fit(X, y).params, rtol=1e-7, atol=1e-9)
        else:
            assert np.isnan(out).all()
    assert min(statuses.count("ok"), statuses.count("doubt")) > 30


def test_bad_rows_get_a_status_unless_they_have_no_weight(built, rng):
    workspace = built["workspace"](2)
    for place, value in [(0, np.nan), (0, np.inf), (1, 2), (1, np.nan), (2, -1), (3, np.inf)]:
        given = [rng.normal(size=(50, 2)), np.arange(50.0) % 2, np.ones(50), np.zeros(50)]
        given[place][7] = value
        assert fit_in_cython(built, workspace, *given)[0] == "bad input"
        given[2][7] = 0
        assert fit_in_cython(built, workspace, *given)[0] == "ok"
    assert fit_in_cython(built, workspace, np.ones((9, 2)), np.ones(9))[0] == "one class"
    with pytest.raises(TypeError, match="new_workspace"):
        fit_in_cython(built, cl.Model([1]).scorer(), np.ones((9, 2)), np.ones(9))
    with pytest.raises(ValueError, match="coefficients"):
        built["workspace"](-1)


def test_threads_that_share_a_fitter_get_the_answer_or_are_told_it_is_busy(built, rng):
    workspace, X, y = built["workspace"](3), rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.5
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: fit_in_cython(built, workspace, X, y), range(40)))
    for status, out in found:
        assert_allclose(out[0], {"ok": cl.fit(X, y).params, "busy": np.nan}[status], rtol=1e-9)
