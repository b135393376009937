"""Scoring and fitting from Cython, without the GIL. capi.h describes each function."""

cdef extern from "cylogit/capi.h":
    const char* CYLOGIT_CAPSULE

    ctypedef struct cylogit_model:
        Py_ssize_t n_variables
        bint needs_offset
        double (*log_odds)(const cylogit_model*, const double*, double) noexcept nogil
        double (*probability)(const cylogit_model*, const double*, double) noexcept nogil
        void (*probabilities)(const cylogit_model*, const double*, Py_ssize_t, const double*,
                              double*) noexcept nogil
        Py_ssize_t n_classes
        Py_ssize_t n_equations
        void (*class_log_odds)(const cylogit_model*, const double*, double, double*) noexcept nogil
        void (*class_probabilities)(const cylogit_model*, const double*, double,
                                    double*) noexcept nogil

    const cylogit_model* model_of "cylogit_model_of"(object scorer) except NULL
    double log_odds "cylogit_log_odds"(
        const cylogit_model* model, const double* row, double offset) noexcept nogil
    double probability "cylogit_probability"(
        const cylogit_model* model, const double* row, double offset) noexcept nogil
    void probabilities "cylogit_probabilities"(
        const cylogit_model* model, const double* rows, Py_ssize_t n_rows, const double* offsets,
        double* out) noexcept nogil
    void class_log_odds "cylogit_class_log_odds"(
        const cylogit_model* model, const double* row, double offset, double* out) noexcept nogil
    void class_probabilities "cylogit_class_probabilities"(
        const cylogit_model* model, const double* row, double offset, double* out) noexcept nogil

    const char* CYLOGIT_FITTER_CAPSULE

    ctypedef enum cylogit_status:
        CYLOGIT_OK
        CYLOGIT_BAD_INPUT
        CYLOGIT_ONE_CLASS
        CYLOGIT_NEEDS_DIAGNOSIS
        CYLOGIT_BUSY
        CYLOGIT_NO_MEMORY

    ctypedef struct cylogit_fitter:
        Py_ssize_t n_columns
        Py_ssize_t n_params
        int (*fit)(cylogit_fitter*, const double*, const double*, Py_ssize_t, const double*,
                   const double*, double*, double*) noexcept nogil

    object new_workspace "cylogit_new_workspace"(Py_ssize_t n_columns, bint intercept, double l2)
    cylogit_fitter* fitter_of "cylogit_fitter_of"(object workspace) except NULL
    cylogit_status fit "cylogit_fit"(
        cylogit_fitter* fitter, const double* rows, const double* y, Py_ssize_t n_rows,
        const double* weights, const double* offsets, double* params,
        double* std_errors) noexcept nogil
