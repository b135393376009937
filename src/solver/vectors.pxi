# Arithmetic on vectors of coefficients. Threads share a long one, in pieces that depend only on
# its length, so that sums have the same bits at any count of threads.

cdef enum:
    LONG_VECTOR = 1 << 17
    N_PIECES = 64

cdef struct Space:
    Py_ssize_t size
    int threads


cdef inline Py_ssize_t piece_start(Py_ssize_t size, Py_ssize_t piece) noexcept nogil:
    return size * piece // N_PIECES


cdef inline void rescale(double* vector, double factor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        vector[j] *= factor


cdef double inner(Space space, const double* x, const double* y) noexcept nogil:
    if space.size < LONG_VECTOR:
        return kernels.dot(x, y, space.size)
    cdef double[N_PIECES] parts
    cdef Py_ssize_t i, first
    for i in prange(N_PIECES, schedule="static", num_threads=team_size(space.threads, space.size)):
        first = piece_start(space.size, i)
        parts[i] = kernels.dot(x + first, y + first, piece_start(space.size, i + 1) - first)
    for i in range(1, N_PIECES):
        parts[0] += parts[i]
    return parts[0]


cdef inline void combine_range(Py_ssize_t first, Py_ssize_t last, double* out, double a,
                               const double* x, double b, const double* y) noexcept nogil:
    cdef Py_ssize_t j
    if y == NULL:
        for j in range(first, last):
            out[j] = a * x[j]
    elif out == x and a == 1:
        kernels.add_multiple(out + first, b, y + first, last - first)
    else:
        for j in range(first, last):
            out[j] = a * x[j] + b * y[j]


cdef void combine(Space space, double* out, double a, const double* x, double b,
                  const double* y) noexcept nogil:
    """Set out to a x + b y, or to a x if y is NULL."""
    cdef Py_ssize_t i
    if space.size < LONG_VECTOR:
        combine_range(0, space.size, out, a, x, b, y)
        return
    for i in prange(N_PIECES, schedule="static", num_threads=team_size(space.threads, space.size)):
        combine_range(piece_start(space.size, i), piece_start(space.size, i + 1), out, a, x, b, y)


cdef inline void accumulate(Space space, double* out, double a, const double* x) noexcept nogil:
    combine(space, out, 1, out, a, x)


cdef inline double add_product_range(Py_ssize_t first, Py_ssize_t last, double* out,
                                     const double* base, const double* diagonal,
                                     const double* x) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(first, last):
        out[j] = base[j] + diagonal[j] * x[j]
        total += diagonal[j] * x[j] * x[j]
    return total


cdef double add_product(Space space, double* out, const double* base, const double* diagonal,
                        const double* x) noexcept nogil:
    """Set out to base + D x, and return x' D x. A diagonal D of NULL is 0."""
    if diagonal == NULL:
        combine(space, out, 1, base, 0, NULL)
        return 0
    if space.size < LONG_VECTOR:
        return add_product_range(0, space.size, out, base, diagonal, x)
    cdef double[N_PIECES] parts
    cdef Py_ssize_t i
    for i in prange(N_PIECES, schedule="static", num_threads=team_size(space.threads, space.size)):
        parts[i] = add_product_range(piece_start(space.size, i), piece_start(space.size, i + 1),
                                     out, base, diagonal, x)
    for i in range(1, N_PIECES):
        parts[0] += parts[i]
    return parts[0]
