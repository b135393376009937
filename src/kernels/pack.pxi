# Brings a tile's outcome and predictors into cache, as doubles.

cdef void load_outcome(const Job* job, Tile* tile) noexcept nogil:
    """Read the outcome, weights and offsets, all 0 in deleted and padding rows."""
    cdef const Data* data = job.data
    cdef Py_ssize_t i, n = tile.n_rows, padded = tile.padded
    cdef bint counted = data.n_classes == 1
    cdef double* successes = tile.successes if counted else tile.label
    cdef double* failures = tile.failures
    cdef double* weights = tile.weight
    cdef double* offsets = tile.offset
    cdef double* trials = tile.spare
    cdef double* keep = tile.spare + tile.pitch
    cdef bint weighted = data.weights.n_pieces, grouped = data.trials.n_pieces
    cdef bint masked = data.keep.n_pieces, shifted = data.offset.n_pieces
    cdef double scale = job.coordinates.weight_scale
    cdef vec weight, total, events, deleted, n_deleted = splat(0)

    if data.events.n_pieces:
        read_column(&data.events, tile.start, n, 0, successes)
    else:
        fill(successes, 0, n)
    if not (weighted or grouped or masked or shifted) and scale == 1:
        for i from 0 <= i < n by LANES:
            store(weights + i, splat(1))
            store(failures + i, 1 - load(successes + i))
        for i in range(n, padded):
            weights[i] = successes[i] = failures[i] = 0
        return
    if weighted:
        read_column(&data.weights, tile.start, n, 0, weights)
    if grouped:
        read_column(&data.trials, tile.start, n, 0, trials)
    if masked:
        read_column(&data.keep, tile.start, n, 0, keep)
    if shifted:
        read_column(&data.offset, tile.start, n, 0, offsets)
    if n < padded:
        if not masked:
            fill(keep, 1, n)
        fill(keep + n, 0, padded - n)
        masked = True

    for i from 0 <= i < padded by LANES:
        events = load(successes + i)
        weight = load(weights + i) * scale if weighted else splat(scale)
        total = load(trials + i) if grouped else splat(1)
        deleted = either(equal(weight, splat(0)), equal(total, splat(0)))
        if masked:
            deleted = either(deleted, equal(load(keep + i), splat(0)))
        store(weights + i, unless(deleted, weight * total))
        store(successes + i, unless(deleted, weight * events if counted else events))
        store(failures + i, unless(deleted, weight * (total - events)))
        if shifted:
            store(offsets + i, unless(deleted, load(offsets + i)))
        n_deleted += only(deleted, splat(1))
    tile.has_deleted = lane_sum(n_deleted) > padded - n


cdef void transpose_eight(const char* rows, Py_ssize_t stride, Py_ssize_t n_columns,
                          const double* centre, double* out, Py_ssize_t pitch) noexcept nogil:
    """Centre eight rows of doubles into columns, two at a time. An odd last pair overlaps."""
    cdef Py_ssize_t i, j, pair
    cdef vec even, odd, first, second
    for pair in range(0, n_columns, 2):
        j = min(pair, n_columns - 2)
        first = splat(centre[j])
        second = splat(centre[j + 1])
        for i from 0 <= i < 8 by LANES:
            even = load_pairs(rows + i * stride + 8 * j, 2 * stride)
            odd = load_pairs(rows + (i + 1) * stride + 8 * j, 2 * stride)
            store(out + j * pitch + i, even_lanes(even, odd) - first)
            store(out + (j + 1) * pitch + i, odd_lanes(even, odd) - second)


cdef void pack_dense(const Job* job, Tile* tile) noexcept nogil:
    """Copy the dense columns into `raw`, centred, with zeros in deleted and padding rows."""
    cdef const Predictors* x = &job.data.x
    cdef double* out = tile.raw + job.data.intercept * tile.pitch
    cdef Py_ssize_t i, j, done = 0, p = x.n_dense, stride = x.grid.stride
    cdef const char* rows
    cdef Piece spare
    cdef Column column
    if is_row_major(x):
        while done + 8 <= tile.n_rows:
            rows = x.grid.data + (tile.start + done) * stride
            if x.grid.kind == FLOAT64:
                transpose_eight(rows, stride, p, tile.centre, out + done, tile.pitch)
            else:
                if stride == 4 * p:
                    convert[float](0, rows, 4, 8 * p, 0, tile.staging)
                else:
                    for i in range(8):
                        convert[float](0, rows + i * stride, 4, p, 0, tile.staging + i * p)
                transpose_eight(<char*>tile.staging, 8 * p, p, tile.centre, out + done, tile.pitch)
            done += 8
    if done < tile.padded:
        for j in range(p):
            column = dense_column(x, j, &spare)
            read_column(&column, tile.start + done, tile.n_rows - done, tile.centre[j],
                        out + j * tile.pitch + done)
            fill(out + j * tile.pitch + tile.n_rows, 0, tile.padded - tile.n_rows)
    if tile.has_deleted:
        for j in range(p):
            zero_deleted(tile, out + j * tile.pitch)


cdef inline void zero_deleted(const Tile* tile, double* column) noexcept nogil:
    cdef const double* weight = tile.weight
    cdef Py_ssize_t i
    for i from 0 <= i < tile.padded by LANES:
        store(column + i, unless(equal(load(weight + i), splat(0)), load(column + i)))


cdef void load_scattered(const Predictors* x, Tile* tile) noexcept nogil:
    """Point at a sparse matrix's rows, or turn each factor's codes into one entry a row."""
    if x.indptr != NULL:
        tile.starts = x.indptr + tile.start
        tile.index = x.indices
        tile.value = x.values
        return
    cdef double* codes = tile.spare
    cdef double* multiplier = tile.spare + tile.pitch
    cdef int32_t* index = <int32_t*>tile.index
    cdef double* value = <double*>tile.value
    cdef Py_ssize_t f, i, n_factors = x.n_factors
    cdef int32_t slot
    cdef Factor factor
    cdef double[3] indicator = [NAN, 0, 1]  # for a missing level, one with no column, the others
    for f in range(n_factors):
        factor = x.factors[f]
        read_column(&factor.codes, tile.start, tile.n_rows, 0, codes)
        for i in range(tile.n_rows):
            slot = factor.slots[<Py_ssize_t>codes[i]] if 0 <= codes[i] < factor.n_slots else -2
            index[i * n_factors + f] = factor.first + max(slot, 0)
            value[i * n_factors + f] = indicator[min(slot, 0) + 2]
        if factor.multiplier.n_pieces:
            read_column(&factor.multiplier, tile.start, tile.n_rows, 0, multiplier)
            for i in range(tile.n_rows):
                value[i * n_factors + f] *= multiplier[i]
