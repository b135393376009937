/* Scoring with a cylogit model from C or C++, without the GIL.
 *
 * Compile with cylogit.get_include() on the include path. There is nothing to link or initialise.
 */
#ifndef CYLOGIT_CAPI_H
#define CYLOGIT_CAPI_H

#include <Python.h>

/* Later releases only append fields. The capsule's name changes if that ever cannot hold. */
#define CYLOGIT_CAPSULE "cylogit.model.1"

typedef struct cylogit_model cylogit_model;
struct cylogit_model {
    Py_ssize_t n_variables; /* the doubles in a row, in the order of scorer.variables */
    int needs_offset;       /* whether the model was fitted with an offset */
    double (*log_odds)(const cylogit_model *, const double *, double);
    double (*probability)(const cylogit_model *, const double *, double);
    void (*probabilities)(const cylogit_model *, const double *, Py_ssize_t, const double *,
                          double *);
    Py_ssize_t n_classes;
    Py_ssize_t n_equations; /* linear predictors: n_classes if multinomial, and otherwise 1 */
    void (*class_log_odds)(const cylogit_model *, const double *, double, double *);
    void (*class_probabilities)(const cylogit_model *, const double *, double, double *);
};

/* The model inside the result of model.scorer(), valid for as long as that object lives.
 * Needs the GIL. On failure it returns NULL, with an exception set. */
static inline const cylogit_model *cylogit_model_of(PyObject *scorer) {
    const cylogit_model *model;
    PyObject *capsule = PyObject_GetAttrString(scorer, "_capsule");
    if (capsule == NULL) {
        if (PyErr_ExceptionMatches(PyExc_AttributeError))
            PyErr_SetString(PyExc_TypeError, "expected the result of model.scorer()");
        return NULL;
    }
    model = (const cylogit_model *)PyCapsule_GetPointer(capsule, CYLOGIT_CAPSULE);
    Py_DECREF(capsule);
    return model;
}

/* The rest need no GIL, and any number of threads may share a model.
 *
 * A variable in scorer.codes is given as its level's code, or -1 for an unseen level; any other as
 * its number. A missing value is NaN, and scores NaN. So does an unseen level, unless the scorer
 * was made with unknown="zero". Pass 0 for no offset.
 *
 * A function with one result a row gives NaN for a model that has no such number: a probability
 * needs a binomial model, and the log-odds any but a multinomial one. */

static inline double cylogit_log_odds(const cylogit_model *model, const double *row,
                                      double offset) {
    return model->log_odds(model, row, offset);
}

static inline double cylogit_probability(const cylogit_model *model, const double *row,
                                         double offset) {
    return model->probability(model, row, offset);
}

/* Scores rows that lie one after another. `offsets` has a value for each row, or is NULL, which
 * scores NaN if the model needs an offset. */
static inline void cylogit_probabilities(const cylogit_model *model, const double *rows,
                                         Py_ssize_t n_rows, const double *offsets, double *out) {
    model->probabilities(model, rows, n_rows, offsets, out);
}

/* Fills `out` with the row's n_equations linear predictors. */
static inline void cylogit_class_log_odds(const cylogit_model *model, const double *row,
                                          double offset, double *out) {
    model->class_log_odds(model, row, offset, out);
}

/* Fills `out` with the probability of each of n_classes classes; NaN for a conditional model. */
static inline void cylogit_class_probabilities(const cylogit_model *model, const double *row,
                                               double offset, double *out) {
    model->class_probabilities(model, row, offset, out);
}

#endif
