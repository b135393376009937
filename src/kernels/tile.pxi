# A tile: a few rows, brought into cache as doubles. Only this file knows the input's layout.

cdef enum:
    STRIP = 4 * LANES  # tiles are padded to whole strips, with rows of weight 0
    PANEL_DOUBLES = 40000  # 320 kB of packed columns stay in a second-level cache
    IN_PLACE_DOUBLES = 4096

cdef struct Lookahead:
    const char* next  # the next tile's memory that has not been asked for yet
    const char* end

cdef struct Tile:
    Py_ssize_t start, n_rows, padded
    Py_ssize_t height      # the most rows that it can hold
    Py_ssize_t pitch       # doubles between the columns of every array below
    bint in_place          # the dense rows are read where they lie, and `panel` is unused
    bint has_deleted
    double* panel          # the dense working columns, then three of zeros
    Py_ssize_t n_panel
    double* raw            # the intercept and centred columns: the panel, unless there is a basis
    Py_ssize_t n_raw
    const double* centre
    # The scattered entries of row i are those from starts[i] to starts[i + 1], in rising order.
    Py_ssize_t n_scattered
    const int64_t* starts
    const int32_t* index
    const double* value
    double* successes      # weighted; for a multinomial, the class number
    double* weight         # times the trials
    double* failures
    double* offset
    double* eta            # a column for each class, then one for each class's step
    double* residual       # a column for each class
    double* curvature
    double* spare          # SPARE_COLUMNS for any kernel's own use
    double* staging        # eight rows of float32 input, widened
    Lookahead ahead

cdef enum:
    SPARE_COLUMNS = 12


cdef inline bint is_row_major(const Predictors* x) noexcept nogil:
    return (x.columns == NULL and x.n_dense >= 2
            and (x.grid.kind == FLOAT64 and x.grid_step == 8
                 or x.grid.kind == FLOAT32 and x.grid_step == 4))


cdef inline bint reads_in_place(const Job* job) noexcept nogil:
    """Whether to skip packing, which only pays when each value is used many times."""
    cdef const Request* request = &job.request
    return (is_row_major(&job.data.x) and job.data.x.n_dense >= 8 and job.data.n_classes == 1
            and (request.task == LIKELIHOOD or request.task == PRODUCT or request.task == SCORE)
            and request.hessian == NO_HESSIAN and request.root == NULL
            and job.coordinates.basis == NULL)


cdef inline double* carve(double* scratch, Py_ssize_t* used, Py_ssize_t n) noexcept nogil:
    """The next n doubles of scratch, which is NULL while only its size is wanted."""
    cdef double* start = scratch + used[0] if scratch != NULL else NULL
    used[0] += round_up(n, 8)
    return start


cdef Py_ssize_t lay_out_tile(const Job* job, Tile* tile, double* scratch) noexcept nogil:
    """Size the tile and place its arrays in scratch. Returns the doubles that they take."""
    cdef const Predictors* x = &job.data.x
    cdef Py_ssize_t used = 0, classes = job.data.n_classes
    tile.in_place = reads_in_place(job)
    tile.n_scattered = x.n_scattered
    tile.n_raw = job.data.intercept + x.n_dense
    tile.n_panel = job.layout.width - x.n_scattered
    cdef Py_ssize_t room = PANEL_DOUBLES, least = 32
    if tile.in_place:
        room = IN_PLACE_DOUBLES
    elif job.request.hessian == FULL_HESSIAN:
        least = 128  # each tile adds to the whole Hessian
    tile.height = BLOCK
    while tile.height > least and tile.height * tile.n_raw > room:
        tile.height //= 2
    tile.height = min(tile.height, round_up(x.n_rows, STRIP))
    tile.pitch = tile.height + 8  # a power of two would map all columns to a few cache sets
    cdef bint packs = not tile.in_place and job.request.task != SURVEY
    tile.raw = carve(scratch, &used, (tile.n_raw + 3) * tile.pitch * packs)
    tile.panel = tile.raw
    if job.coordinates.basis != NULL:
        tile.panel = carve(scratch, &used, (tile.n_panel + 3) * tile.pitch)
    tile.successes = carve(scratch, &used, tile.pitch)
    tile.weight = carve(scratch, &used, tile.pitch)
    tile.failures = carve(scratch, &used, tile.pitch)
    tile.offset = carve(scratch, &used, tile.pitch)
    tile.eta = carve(scratch, &used, 2 * classes * tile.pitch)
    tile.residual = carve(scratch, &used, classes * tile.pitch)
    tile.curvature = carve(scratch, &used, tile.pitch)
    tile.spare = carve(scratch, &used, SPARE_COLUMNS * tile.pitch)
    tile.staging = carve(scratch, &used, 8 * x.n_dense)
    tile.centre = carve(scratch, &used, x.n_dense)
    tile.starts = <int64_t*>carve(scratch, &used, tile.height + 1)
    tile.index = <int32_t*>carve(scratch, &used, tile.height * x.n_factors)
    tile.value = carve(scratch, &used, tile.height * x.n_factors)
    return used


cdef Py_ssize_t scratch_size(const Job* job) noexcept nogil:
    cdef Tile tile
    return lay_out_tile(job, &tile, NULL)


cdef void open_tile(const Job* job, Tile* tile, double* scratch) noexcept nogil:
    """Lay the tile out, and fill in what is the same for all rows."""
    cdef Py_ssize_t i
    lay_out_tile(job, tile, scratch)
    if job.coordinates.centre != NULL:
        tile.centre = job.coordinates.centre
    else:
        fill(<double*>tile.centre, 0, job.data.x.n_dense)
    if job.data.offset.n_pieces == 0:
        fill(tile.offset, 0, tile.height)
    if not tile.in_place and job.request.task != SURVEY:
        fill(tile.panel + tile.n_panel * tile.pitch, 0, 3 * tile.pitch)
        fill(tile.raw, 1, tile.height * job.data.intercept)
    if job.data.x.n_factors:
        for i in range(tile.height + 1):
            (<int64_t*>tile.starts)[i] = i * job.data.x.n_factors


cdef inline void aim_lookahead(const Predictors* x, Tile* tile, Py_ssize_t start) noexcept nogil:
    """Have `fetch` bring in the tile at `start`, if it is one run of memory."""
    cdef Py_ssize_t n = min(tile.height, x.n_rows - start)
    tile.ahead.next = tile.ahead.end = NULL
    if n > 0 and is_row_major(x) and 0 < x.grid.stride <= 2 * x.n_dense * x.grid_step:
        tile.ahead.next = x.grid.data + start * x.grid.stride
        tile.ahead.end = tile.ahead.next + n * x.grid.stride


cdef inline void fetch(Lookahead* ahead, Py_ssize_t lines) noexcept nogil:
    """Ask for a little of the next tile. Kernels call this so that memory works while they do."""
    cdef Py_ssize_t i
    if ahead.next < ahead.end:
        for i in range(lines):
            prefetch(ahead.next + 64 * i)
        ahead.next += 64 * lines


cdef void load_outcome(const Job* job, Tile* tile) noexcept nogil:
    """Read successes, failures, weights and offsets, all 0 in deleted and padding rows."""
    cdef const Data* data = job.data
    cdef Py_ssize_t i, n = tile.n_rows, padded = tile.padded
    cdef double* successes = tile.successes
    cdef double* failures = tile.failures
    cdef double* weights = tile.weight
    cdef double* offsets = tile.offset
    cdef double* trials = tile.spare
    cdef double* keep = tile.spare + tile.pitch
    cdef bint weighted = data.weights.n_pieces, grouped = data.trials.n_pieces
    cdef bint masked = data.keep.n_pieces, shifted = data.offset.n_pieces
    cdef bint binomial = data.n_classes == 1
    cdef double scale = job.coordinates.weight_scale
    cdef vec weight, total, events, deleted, n_deleted = splat(0)

    if data.events.n_pieces:
        read_column(&data.events, tile.start, n, 0, successes)
    else:
        fill(successes, 0, n)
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
        store(successes + i, unless(deleted, weight * events if binomial else events))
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
