"""Scoring with a cylogit model from Cython, without the GIL. capi.h describes each function."""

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
