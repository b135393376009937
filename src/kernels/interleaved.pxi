# Products of indexed columns with many equations. A column's coefficients for all equations are
# adjacent, so that an entry costs a few vector operations on one run of memory.

cdef inline void gather_block(int width, bint squared, const int32_t* index, const double* value,
                              Py_ssize_t n_entries, const double* table, Py_ssize_t count,
                              Py_ssize_t first, double* out) noexcept nogil:
    """Sum `width` vectors from place `first` on. The last may overlap the one before."""
    cdef vec[4] total
    cdef Py_ssize_t[4] place
    cdef Py_ssize_t entry
    cdef const double* row
    cdef vec factor
    cdef int b
    for b in range(width):
        total[b] = splat(0)
        place[b] = max(min(first + b * LANES, count - LANES), 0)
    for entry in range(n_entries):
        row = table + index[entry] * count
        factor = splat(value[entry] * value[entry] if squared else value[entry])
        for b in range(width):
            total[b] += factor * load(row + place[b])
    for b in range(width):
        store(out + place[b], total[b])


cdef inline void gather(bint squared, const int32_t* index, const double* value,
                        Py_ssize_t n_entries, const double* table, Py_ssize_t count,
                        double* out) noexcept nogil:
    """Set out to the sum of the table's indexed rows of `count`, times the values or their squares.

    The table is read up to a vector past its end.
    """
    cdef double[LANES] short_sums
    cdef Py_ssize_t first
    if count < LANES:
        gather_block(1, squared, index, value, n_entries, table, count, 0, short_sums)
        memcpy(out, short_sums, count * sizeof(double))
        return
    for first from 0 <= first < count by 4 * LANES:
        if count - first > 3 * LANES:
            gather_block(4, squared, index, value, n_entries, table, count, first, out)
        elif count - first > 2 * LANES:
            gather_block(3, squared, index, value, n_entries, table, count, first, out)
        elif count - first > LANES:
            gather_block(2, squared, index, value, n_entries, table, count, first, out)
        else:
            gather_block(1, squared, index, value, n_entries, table, count, first, out)


cdef void add_interleaved_projection(const Tile* tile, const double* coef, Py_ssize_t count,
                                     double* out) noexcept nogil:
    """Add to column a of out each row's product with equation a's coefficients."""
    cdef Py_ssize_t a, i, first
    for i in range(tile.n_rows):
        if tile.has_deleted and tile.weight[i] == 0:
            continue
        first = tile.starts[i]
        gather(False, tile.index + first, tile.value + first, tile.starts[i + 1] - first, coef,
               count, tile.one_row)
        for a in range(count):
            out[a * tile.pitch + i] += tile.one_row[a]


cdef void scatter_interleaved(const Tile* tile, bint squared, const double* columns,
                              Py_ssize_t count, double* out) noexcept nogil:
    """Add the product of each indexed column, or of its square, with `count` columns."""
    cdef Py_ssize_t a, i, entry
    cdef double value
    for i in range(tile.n_rows):
        if tile.has_deleted and tile.weight[i] == 0:
            continue
        for a in range(count):
            tile.one_row[a] = columns[a * tile.pitch + i]
        for entry in range(tile.starts[i], tile.starts[i + 1]):
            value = tile.value[entry]
            add_multiple(out + tile.index[entry] * count, value * value if squared else value,
                         tile.one_row, count)


cdef void defer(const Tile* tile, const double* columns, Py_ssize_t count,
                double* table) noexcept nogil:
    """Copy `count` columns to the tile's rows of a table, for `gather_columns` to multiply."""
    cdef Py_ssize_t a, i
    for i in range(tile.n_rows):
        for a in range(count):
            table[(tile.start + i) * count + a] = columns[a * tile.pitch + i]


cdef void gather_columns(const Transposed* x, Py_ssize_t first, Py_ssize_t last, bint squared,
                         const double* table, Py_ssize_t count, double* out) noexcept nogil:
    """Set row j of out to the product of sparse column j, or of its square, with the table."""
    cdef Py_ssize_t j, start
    for j in range(first, last):
        start = x.starts[j]
        if squared:
            gather(True, x.rows + start, x.values + start, x.starts[j + 1] - start, table, count,
                   out + j * count)
        else:
            gather(False, x.rows + start, x.values + start, x.starts[j + 1] - start, table, count,
                   out + j * count)
