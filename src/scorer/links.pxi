# The inverse links of cylogit/families/links.py, for one row.

cdef enum Family:
    BINOMIAL, MULTINOMIAL, ORDINAL, CONDITIONAL

cdef dict FAMILIES = {
    "binomial": BINOMIAL, "multinomial": MULTINOMIAL, "ordinal": ORDINAL, "conditional": CONDITIONAL
}


cdef inline double sigmoid(double z) noexcept nogil:
    """For one number, the C library's exponential has less latency than the kernels' vector."""
    cdef double t = math.exp(-math.fabs(z))
    return (t if z < 0 else 1) / (1 + t)


cdef inline void softmax(double* values, Py_ssize_t n_classes) noexcept nogil:
    """Turn the classes' linear predictors into their probabilities. One NaN spoils them all."""
    cdef double largest = values[0], total = 0
    cdef Py_ssize_t k
    for k in range(1, n_classes):
        largest = max(largest, values[k])
    for k in range(n_classes):
        values[k] = math.exp(values[k] - largest)
        total += values[k]
    for k in range(n_classes):
        values[k] /= total


cdef inline void proportional_odds(double z, const double* cutpoints, const double* widths,
                                   Py_ssize_t n_classes, double* out) noexcept nogil:
    """The probability of each class, as the product that OrdinalLink describes."""
    cdef double t, margin, above = 1
    cdef Py_ssize_t k
    for k in range(n_classes - 1):
        margin = cutpoints[k] - z
        t = math.exp(-math.fabs(margin))
        out[k] = widths[k] * above * ((t if margin < 0 else 1) / (1 + t))
        above = (1 if margin < 0 else t) / (1 + t)
    out[n_classes - 1] = above
