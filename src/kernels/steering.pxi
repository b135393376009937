# Products in float32, at twice the speed, for matrices that only steer.

cdef enum:
    STEERING_ROWS = 128  # products are summed in float32 over this many rows, and then in float64


cdef void add_float_gram(const float* panel, Py_ssize_t n_rows, Py_ssize_t n_columns,
                         const double* weights, float* strip, double* out, Py_ssize_t stride,
                         const Predictors* x, Tile* tile) noexcept nogil:
    """Add panel' diag(weights) panel to the lower half of out, and up to a vector beyond it.

    The panel lies by rows, which are padded with zeros to a multiple of 16. A strip of weighted
    columns, three vectors wide, waits in the first-level cache while the others pass by.
    Meanwhile the tile's successor is fetched, its columns too unless x is NULL.
    """
    cdef Py_ssize_t a, i, count, width, first, pitch = float_pitch(n_columns), lanes = 2 * LANES
    cdef singles weight
    cdef double* corner
    cdef int b
    cdef Lookahead* ahead = &tile.ahead
    cdef Py_ssize_t block = 0, n_blocks = 1 + n_columns * n_columns // (6 * lanes * TALL_BLOCK)
    pace(ahead, 1, n_rows * n_blocks)
    for first from 0 <= first < n_columns by 3 * lanes:
        for i in range(n_rows):
            # Subnormal floats are slow, and such a weight is too slight to steer.
            weight = splat_single(<float>weights[i] if fabs(weights[i]) > 1e-20 else 0)
            for b in range(3):  # past the row's end, these are never used
                store_singles(strip + (3 * i + b) * lanes,
                              weight * load_singles(panel + i * pitch + first + b * lanes))
        for a from first <= a < n_columns by TALL_BLOCK:
            count = min(<Py_ssize_t>TALL_BLOCK, n_columns - a)
            width, corner = (a + count - 1 - first) // lanes + 1, out + a * stride + first
            if x != NULL and block < n_blocks:
                fetch_columns(x, tile, block, n_blocks)
                block += 1
            if width >= 3:
                outer_block(3, panel + a, pitch, strip, n_rows, count, corner, stride, ahead)
            elif width == 2:
                outer_block(2, panel + a, pitch, strip, n_rows, count, corner, stride, ahead)
            else:
                outer_block(1, panel + a, pitch, strip, n_rows, count, corner, stride, ahead)


cdef void round_panel(Tile* tile) noexcept nogil:
    """Copy the panel to rows of float32, with its first column of zeros as their padding."""
    cdef vec[LANES] square
    cdef const double* panel = tile.panel
    cdef float* out = tile.rounded
    cdef Py_ssize_t i, j, n = tile.n_panel, pitch = tile.pitch, row_pitch = float_pitch(n)
    cdef Py_ssize_t n_rows = tile.n_rows, padded = round_up(n, 16)
    cdef int b
    for j from 0 <= j < padded by LANES:
        for i from 0 <= i < n_rows by LANES:
            for b in range(LANES):
                square[b] = load(panel + min(j + b, n) * pitch + i)
            transpose(square)
            for b in range(LANES):
                store_floats(out + (i + b) * row_pitch + j, square[b])


cdef inline Py_ssize_t dense_width(const Job* job) noexcept nogil:
    return job.data.intercept + job.data.x.n_dense


cdef Py_ssize_t steering_scratch_size(const Job* job) noexcept nogil:
    cdef Py_ssize_t pitch = float_pitch(dense_width(job)) // 2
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
    cdef Py_ssize_t pitch = float_pitch(width) // 2, used = 0
    cdef double* panel = carve(scratch, &used, STEERING_ROWS * pitch)
    cdef double* strip = carve(scratch, &used, STEERING_ROWS * 3 * LANES)
    cdef double* shares = carve(scratch, &used, STEERING_ROWS)
    cdef double* row = carve(scratch, &used, padded)
    cdef double* centre = carve(scratch, &used, padded)
    cdef double* scale = carve(scratch, &used, padded)
    cdef double heaviest = 1e-300
    cdef Tile tile
    tile.ahead = no_lookahead(scratch)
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
        add_float_gram(<float*>panel, n_rows, width, shares, <float*>strip, out, stride, NULL,
                       &tile)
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
