# Products in float32, at twice the speed, for matrices that only steer.

cdef enum:
    STEERING_ROWS = 128  # products are summed in float32 over this many rows, and then in float64


cdef inline Py_ssize_t dense_width(const Job* job) noexcept nogil:
    return job.data.intercept + job.data.x.n_dense


cdef Py_ssize_t steering_scratch_size(const Job* job) noexcept nogil:
    cdef Py_ssize_t pitch = odd_lines(round_up(dense_width(job), 16) // 2)
    return (STEERING_ROWS + 6) * pitch + STEERING_ROWS * (3 * LANES + 1)


cdef void steering_gram(const Job* job, const int32_t* rows, const double* weights,
                        Py_ssize_t count, const double* extents, double* scratch, double* out,
                        Py_ssize_t stride) noexcept nogil:
    """Set out's lower half to the sum of weights[i] z z' over the listed rows, to about 1e-6.

    z holds a row's intercept and centred dense columns, and `extents` roughly their largest
    magnitudes, by which they are brought into float32's range. Up to 15 entries to the right of
    the diagonal are spoilt, so `out` needs SLACK after its last row.
    """
    cdef const Predictors* x = &job.data.x
    cdef Py_ssize_t i, j, first, n_rows, width = dense_width(job), padded = round_up(width, 16)
    cdef Py_ssize_t pitch = odd_lines(padded // 2), used = 0
    cdef double* panel = carve(scratch, &used, STEERING_ROWS * pitch)
    cdef double* strip = carve(scratch, &used, STEERING_ROWS * 3 * LANES)
    cdef double* shares = carve(scratch, &used, STEERING_ROWS)
    cdef double* row = carve(scratch, &used, padded)
    cdef double* centre = carve(scratch, &used, padded)
    cdef double* scale = carve(scratch, &used, padded)
    cdef double heaviest = 1e-300
    cdef Lookahead ahead = no_lookahead(scratch)
    fill(row, 0, 3 * padded)
    row[0] = 1
    if job.coordinates.centre != NULL:
        memcpy(centre + job.data.intercept, job.coordinates.centre, x.n_dense * sizeof(double))
    for j in range(width):
        scale[j] = 1 / extents[j] if extents[j] > 1e-300 else 1
        fill(out + j * stride, 0, min(j + 16, stride))
    for i in range(count):
        heaviest = max(heaviest, weights[i])
    for first from 0 <= first < count by STEERING_ROWS:
        n_rows = min(<Py_ssize_t>STEERING_ROWS, count - first)
        for i in range(n_rows):
            if first + i + 2 < count and is_row_major(x):
                for j from 0 <= j < x.n_dense * x.grid_step by 64:
                    prefetch(x.grid.data + rows[first + i + 2] * x.grid.stride + j)
            read_row(x, rows[first + i], row + job.data.intercept)
            shares[i] = weights[first + i] / heaviest
            for j from 0 <= j < padded by LANES:
                store_floats(<float*>(panel + i * pitch) + j,
                             (load(row + j) - load(centre + j)) * load(scale + j))
        add_row_gram(splat_single(0), <char*>panel, 8 * pitch, n_rows, width, shares, <char*>strip,
                     out, stride, &ahead)
    for i in range(width):
        scale[i] = 1 / scale[i]
        for j in range(i + 1):
            out[i * stride + j] *= heaviest * scale[i] * scale[j]


cdef void substitute_packed(const float* lower, Py_ssize_t size, double* vector) noexcept nogil:
    """Multiply the vector by the inverse of L L'.

    Row i of L starts at i (i + 1) / 2, and holds its pivot's reciprocal on the diagonal.
    """
    cdef Py_ssize_t i
    for i in range(size):
        vector[i] = (vector[i] - dot(lower, vector, i)) * lower[i]
        lower += i + 1
    for i in range(size - 1, -1, -1):
        lower -= i + 1
        vector[i] *= lower[i]
        add_multiple(vector, -vector[i], lower, i)
