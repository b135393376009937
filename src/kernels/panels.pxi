# Products of packed columns, in register blocks of twelve accumulators: with their operands these
# fill the sixteen registers of AVX2. Each block is inlined for every count that it is called with.

cdef inline void combine_block(int count, const double* columns, Py_ssize_t n_columns,
                               Py_ssize_t pitch, Py_ssize_t padded, const double* coef,
                               Py_ssize_t coef_stride, double* out) noexcept nogil:
    cdef vec[3][4] total
    cdef vec x
    cdef Py_ssize_t i, j
    cdef int a, b
    for i from 0 <= i < padded by STRIP:
        for a in range(count):
            for b in range(4):
                total[a][b] = splat(0)
        for j in range(n_columns):
            for b in range(4):
                x = in_register(load(columns + j * pitch + i + b * LANES))
                for a in range(count):
                    total[a][b] += x * coef[a * coef_stride + j]
        for a in range(count):
            for b in range(4):
                store(out + a * pitch + i + b * LANES, total[a][b])


cdef void combine(const double* columns, Py_ssize_t n_columns, Py_ssize_t pitch, Py_ssize_t padded,
                  const double* coef, Py_ssize_t coef_stride, double* out,
                  Py_ssize_t n_out) noexcept nogil:
    """Set column a of out to the sum over j of coef[a, j] times column j."""
    while n_out >= 3:
        combine_block(3, columns, n_columns, pitch, padded, coef, coef_stride, out)
        coef += 3 * coef_stride
        out += 3 * pitch
        n_out -= 3
    if n_out == 2:
        combine_block(2, columns, n_columns, pitch, padded, coef, coef_stride, out)
    elif n_out == 1:
        combine_block(1, columns, n_columns, pitch, padded, coef, coef_stride, out)


cdef inline void cross_block(int count, const double* left, const double* right, Py_ssize_t pitch,
                             Py_ssize_t length, double* out, Py_ssize_t out_stride) noexcept nogil:
    cdef vec[3][4] total
    cdef vec[3] held
    cdef vec x
    cdef Py_ssize_t i
    cdef int a, b
    for a in range(count):
        for b in range(4):
            total[a][b] = splat(0)
    for i from 0 <= i < length by LANES:
        for a in range(count):
            held[a] = in_register(load(left + a * pitch + i))
        for b in range(4):
            x = in_register(load(right + b * pitch + i))
            for a in range(count):
                total[a][b] += held[a] * x
    for a in range(count):
        add_four_sums(out + a * out_stride, total[a][0], total[a][1], total[a][2], total[a][3])


cdef void cross(const double* left, Py_ssize_t n_left, const double* right, Py_ssize_t pitch,
                Py_ssize_t length, double* out, Py_ssize_t out_stride) noexcept nogil:
    """Add to out[a, b] the dot product of left column a with each of four right columns b."""
    while n_left >= 3:
        cross_block(3, left, right, pitch, length, out, out_stride)
        left += 3 * pitch
        out += 3 * out_stride
        n_left -= 3
    if n_left == 2:
        cross_block(2, left, right, pitch, length, out, out_stride)
    elif n_left == 1:
        cross_block(1, left, right, pitch, length, out, out_stride)


cdef inline void multiply(const double* a, const double* b, double* out,
                          Py_ssize_t padded) noexcept nogil:
    cdef Py_ssize_t i
    cdef int k
    for i from 0 <= i < padded by STRIP:
        for k in range(4):
            store(out + i + k * LANES, load(a + i + k * LANES) * load(b + i + k * LANES))


cdef void add_panel_gram(const Predictors* x, Tile* tile, const double* weight, double* out,
                         Py_ssize_t stride) noexcept nogil:
    """Add panel' diag(weight) panel to the lower half of out, and a little beyond it.

    A group of weighted columns waits in the first-level cache while the others pass by.
    """
    cdef Py_ssize_t a, b, skip, count, first = 0, pitch = tile.pitch, n = tile.n_panel
    cdef Py_ssize_t group = SPARE_COLUMNS
    cdef Py_ssize_t call = 0, calls = 1 + n * (n + group) // (8 * group)  # at least about
    while first < n:
        count = min(group, n - first)
        for a in range(count):
            multiply(tile.panel + (first + a) * pitch, weight, tile.spare + a * pitch, tile.padded)
        for b in range(0, first + count, 4):
            skip = max(b - first, 0) // 3 * 3
            if call < calls:
                fetch_share(x, tile, call, calls)
                call += 1
            cross(tile.spare + skip * pitch, count - skip, tile.panel + b * pitch, pitch,
                  tile.padded, out + (first + skip) * stride + b, stride)
        first += count


cdef inline double largest_magnitude(const double* column, Py_ssize_t padded) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < padded by 2 * LANES:
        even = larger(magnitude(load(column + i)), even)
        odd = larger(magnitude(load(column + i + LANES)), odd)
    return lane_max(larger(even, odd))
