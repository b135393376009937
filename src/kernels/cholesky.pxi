# Cholesky factors and what follows from them, on the same register block as the Hessian. BLAS is
# avoided because its own threads would spin against ours.
#
# Matrices are row-major, with `matrix_stride` and with rows up to a multiple of BAND. A column that
# is left out has a reciprocal pivot of 0, so that every solve gives it 0.

cdef enum:
    BAND = 8


cdef void eliminate(double* rows, Py_ssize_t n_rows, const double* lower, const double* reciprocal,
                    Py_ssize_t stride, Py_ssize_t begin, Py_ssize_t band,
                    Py_ssize_t width) noexcept nogil:
    """Solve X L' = B in place for one band of columns of up to BAND rows.

    The columns before the band are solved already, and those before `begin` are zero.
    """
    cdef double[BAND][BAND] known
    cdef Py_ssize_t a, b, m
    cdef const double* pivot_row
    cdef double* row
    cdef double value
    fill(&known[0][0], 0, BAND * BAND)
    if band > begin:
        for b in range(0, width, 4):
            cross(rows + begin, n_rows, lower + (band + b) * stride + begin, stride, band - begin,
                  &known[0][b], BAND)
    for b in range(width):
        pivot_row = lower + (band + b) * stride + band
        for a in range(n_rows):
            row = rows + a * stride + band
            value = row[b] - known[a][b]
            for m in range(b):
                value -= row[m] * pivot_row[m]
            row[b] = value * reciprocal[band + b]


cdef Py_ssize_t factorise(const double* matrix, Py_ssize_t size, Py_ssize_t stride,
                          const uint8_t* absent, double floor, double* lower,
                          double* reciprocal) noexcept nogil:
    """Set `lower` so that lower lower' is the matrix, reading only its lower half.

    Absent columns are left out, as are weak ones, whose pivot is not above `floor` times their
    diagonal entry. Their rows of `lower` still hold their regression on the earlier columns.
    Returns the number of weak columns.
    """
    cdef Py_ssize_t first, band, count, i, j, weak = 0
    cdef double* row
    cdef double pivot
    for first from 0 <= first < size by BAND:
        count = min(BAND, size - first)
        fill(lower + (first + count) * stride, 0, (BAND - count) * stride)
        for i in range(first, first + count):
            memcpy(lower + i * stride, matrix + i * stride, (i + 1) * sizeof(double))
        for band from 0 <= band < first by BAND:
            eliminate(lower + first * stride, count, lower, reciprocal, stride, 0, band, BAND)
        for i in range(first, first + count):
            row = lower + i * stride
            for j in range(first, i):
                row[j] = (row[j] - dot(row, lower + j * stride, j)) * reciprocal[j]
            pivot = row[i] - dot(row, row, i)
            if absent != NULL and absent[i]:
                reciprocal[i] = 0
            elif pivot > floor * row[i] and pivot > 1e-280:
                reciprocal[i] = 1 / sqrt(pivot)
            else:
                reciprocal[i] = 0
                weak += 1
            row[i] = pivot * reciprocal[i]
    return weak


cdef void invert(const double* lower, const double* reciprocal, Py_ssize_t size, Py_ssize_t stride,
                 double* upper) noexcept nogil:
    """Set upper = inv(lower)', so that upper upper' is the inverse of the matrix."""
    cdef Py_ssize_t first, band, count, i
    fill(upper, 0, round_up(size, BAND) * stride)
    for first from 0 <= first < size by BAND:
        count = min(BAND, size - first)
        for i in range(first, first + count):
            upper[i * stride + i] = 1
        for band from first <= band < size by BAND:
            eliminate(upper + first * stride, count, lower, reciprocal, stride, first, band,
                      min(BAND, size - band))


cdef void substitute(const double* lower, const double* reciprocal, Py_ssize_t size,
                     Py_ssize_t stride, double* vector) noexcept nogil:
    """Multiply the vector by the inverse of lower lower'."""
    cdef Py_ssize_t i
    for i in range(size):
        vector[i] = (vector[i] - dot(lower + i * stride, vector, i)) * reciprocal[i]
    for i in range(size - 1, -1, -1):
        vector[i] *= reciprocal[i]
        add_multiple(vector, -vector[i], lower + i * stride, i)
