"""Extensions in Cython and in C, built against cylogit as it is installed."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cylogit as cl
from support.models import FORMULAS, awkward_people, fitted, of_family

IN_CYTHON = """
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

static PyMethodDef methods[] = {{"score", score, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_c", NULL, 0, methods};
PyMODINIT_FUNC PyInit_in_c(void) { return PyModule_Create(&definition); }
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
        if name == "in_cython":
            functions["classes"] = module.classes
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
