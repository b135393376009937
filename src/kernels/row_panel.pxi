# Products with a panel of rows: centred copies of row-major rows, padded with zeros to whole
# vectors. Wide rows need no transposing this way, and the sums over rows need none over lanes.

cdef inline void centre_row(real kind, const char* row, const double* centre, Py_ssize_t p,
                            bint intercept, double* out) noexcept nogil:
    """The first and last vectors overlap their neighbours, so that the others are aligned."""
    cdef Py_ssize_t j, last = p - LANES
    out += intercept
    store(out, load_real(kind, row, 0) - load(centre))
    for j from LANES - intercept <= j < last by LANES:
        store(out + j, load_real(kind, row, j) - load(centre + j))
    store(out + last, load_real(kind, row, last) - load(centre + last))


cdef void pack_rows(const Job* job, Tile* tile) noexcept nogil:
    """Fill the panel, with zeros in deleted rows and up to a multiple of four rows."""
    cdef const Predictors* x = &job.data.x
    cdef const char* row = x.grid.data + tile.start * x.grid.stride
    cdef double* out = tile.panel
    cdef Py_ssize_t i
    for i in range(round_up(tile.n_rows, 4)):
        store(out + (tile.n_panel - 1) // LANES * LANES, splat(0))
        out[0] = 1
        if i >= tile.n_rows or tile.has_deleted and tile.weight[i] == 0:
            fill(out, 0, tile.n_panel)
        elif x.grid.kind == FLOAT64:
            centre_row[double](0, row, tile.centre, x.n_dense, job.data.intercept, out)
        else:
            centre_row[float](0, row, tile.centre, x.n_dense, job.data.intercept, out)
        row += x.grid.stride
        out += tile.row_pitch


cdef void project_row_panel(Tile* tile, Py_ssize_t count, double share) noexcept nogil:
    """A few vectors of coefficients wait in the first-level cache while the rows pass by."""
    cdef Py_ssize_t i, block, a = 0, blocks = round_up(count, SHORT_BLOCK) // SHORT_BLOCK
    pace(&tile.ahead, share, blocks * tile.padded // 4 * (tile.n_panel // LANES))
    fill(tile.eta, 0, count * tile.pitch)
    while a < count:
        block = next_block(count - a, SHORT_BLOCK)
        for i in range(0, tile.n_rows, 4):
            cross(tile.coef + a * tile.row_pitch, block, tile.panel + i * tile.row_pitch,
                  tile.row_pitch, tile.n_panel, tile.eta + a * tile.pitch + i, tile.pitch,
                  &tile.ahead)
        a += block


cdef void accumulate_row_panel(Tile* tile, const double* columns, Py_ssize_t count, double* out,
                               Py_ssize_t stride) noexcept nogil:
    """Add the panel's transpose times each of `count` columns to a row of out."""
    cdef Py_ssize_t v, vectors = round_up(tile.n_panel, LANES) // LANES
    cdef Outer outer = Outer(tile.n_rows, <const char*>columns, 8 * tile.pitch, 8,
                             NULL, 8 * tile.row_pitch, &tile.ahead)
    pace(&tile.ahead, 1, round_up(count, TALL_BLOCK) // TALL_BLOCK * (vectors // 3) * tile.n_rows)
    for v in range(0, vectors, 3):
        outer.right = <const char*>(tile.panel + v * LANES)
        add_outer(splat(0), outer, count, min(3, vectors - v), out + v * LANES, stride)


cdef void add_row_gram(lanes zero, const char* panel, Py_ssize_t row_bytes, Py_ssize_t n_rows,
                       Py_ssize_t n_columns, const double* weights, char* strip, double* out,
                       Py_ssize_t stride, Lookahead* ahead) noexcept nogil:
    """Add panel' diag(weights) panel to the lower half of out, and up to a vector beyond it.

    A strip of weighted columns, three vectors wide, waits in the first-level cache while the
    others pass by.
    """
    cdef Py_ssize_t size = 8 if lanes is vec else 4, per_vector = sizeof(vec) // size
    cdef Py_ssize_t a, b, i, count, width, first = 0
    cdef Py_ssize_t blocks = 1 + n_columns * n_columns // (6 * per_vector * TALL_BLOCK)
    cdef Outer outer = Outer(n_rows, NULL, size, row_bytes, strip, 3 * sizeof(vec), ahead)
    cdef const char* source
    cdef double weight
    pace(ahead, 1, blocks * n_rows)
    while first < n_columns:
        width = min(3, round_up(n_columns - first, per_vector) // per_vector)
        for i in range(n_rows):
            # Subnormal floats are slow, and such a weight is too slight to steer.
            weight = weights[i] if lanes is vec or fabs(weights[i]) > 1e-20 else 0
            for b in range(3):  # past the row's end, these are never used
                source = panel + i * row_bytes + first * size + b * sizeof(vec)
                if lanes is vec:
                    store(strip + (3 * i + b) * sizeof(vec), load(source) * weight)
                else:
                    store_singles(strip + (3 * i + b) * sizeof(vec),
                                  load_singles(source) * splat_single(<float>weight))
        for a from first <= a < n_columns by TALL_BLOCK:
            count = min(<Py_ssize_t>TALL_BLOCK, n_columns - a)
            outer.left = panel + a * size
            add_outer(zero, outer, count, min(width, (a + count - 1 - first) // per_vector + 1),
                      out + a * stride + first, stride)
        first += 3 * per_vector


cdef void round_panel(Tile* tile) noexcept nogil:
    """Copy the panel, whichever way it lies, to rows of float32 that end in zeros."""
    cdef vec[LANES] square
    cdef const double* panel = tile.panel
    cdef float* out = tile.rounded
    cdef Py_ssize_t i, j, n = tile.n_panel, pitch = tile.rounded_pitch, row_pitch = tile.row_pitch
    cdef int b
    for i in range(tile.n_rows):
        store_singles(out + i * pitch + round_up(n, 2 * LANES) - 2 * LANES, splat_single(0))
        for j from 0 <= j < (n if tile.access == PACKED_ROWS else 0) by LANES:
            store_floats(out + i * pitch + j, load(panel + i * row_pitch + j))
    for j from 0 <= j < (n if tile.access == PACKED else 0) by LANES:
        for i from 0 <= i < tile.n_rows by LANES:
            for b in range(LANES):
                square[b] = load(panel + min(j + b, n) * tile.pitch + i)
            transpose(square)
            for b in range(LANES):
                store_floats(out + (i + b) * pitch + j, square[b])


cdef void note_row_panel_extents(const Tile* tile, double* extents) noexcept nogil:
    cdef Py_ssize_t i, j, start
    cdef vec top
    for start from 0 <= start < tile.n_panel by LANES:
        j = min(start, tile.n_panel - LANES)
        top = load(extents + j)
        for i in range(tile.n_rows):
            top = larger(magnitude(load(tile.panel + i * tile.row_pitch + j)), top)
        store(extents + j, top)
