# Products with a panel of columns.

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

    A group of weighted columns waits in the first-level cache while the others pass by. A narrow
    panel fills that cache itself, so with registers to spare it is weighted as it is read.
    """
    cdef Py_ssize_t a, b, skip, count, first = 0, pitch = tile.pitch, n = tile.n_panel
    cdef Py_ssize_t group = SPARE_COLUMNS
    cdef Py_ssize_t call = 0, calls = 1 + n * (n + group) // (8 * group)  # at least about
    pace(&tile.ahead, 1, calls * (group // SHORT_BLOCK) * tile.padded // LANES)
    if LANES == 8 and n <= 40:
        for b in range(0, n, 4):
            fetch_columns(x, tile, b // 4, (n + 3) // 4)
            cross_blocks(tile.panel + b * pitch, n - b, tile.panel + b * pitch, True, weight, pitch,
                         tile.padded, out + b * (stride + 1), stride, &tile.ahead)
        return
    while first < n:
        count = min(group, n - first)
        for a in range(count):
            multiply(tile.panel + (first + a) * pitch, weight, tile.spare + a * pitch, tile.padded)
        for b in range(0, first + count, 4):
            skip = max(b - first, 0)
            if call < calls:
                fetch_columns(x, tile, call, calls)
                call += 1
            cross(tile.spare + skip * pitch, count - skip, tile.panel + b * pitch, pitch,
                  tile.padded, out + (first + skip) * stride + b, stride, &tile.ahead)
        first += count


cdef inline double largest_magnitude(const double* column, Py_ssize_t padded) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < padded by 2 * LANES:
        even = larger(magnitude(load(column + i)), even)
        odd = larger(magnitude(load(column + i + LANES)), odd)
    return lane_max(larger(even, odd))
