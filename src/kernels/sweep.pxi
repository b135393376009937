# The one loop over rows, and the tasks that it can do on each tile.

cdef void survey(const Job* job, const Tile* tile, double* sums) noexcept nogil:
    cdef double* by_class = sums + job.layout.gradient
    cdef vec count = splat(0)
    cdef Py_ssize_t i
    if job.data.n_classes == 1:
        by_class[0] += column_sum(tile.failures, tile.padded)
        by_class[1] += column_sum(tile.successes, tile.padded)
    else:
        for i in range(tile.n_rows):
            if 0 <= tile.successes[i] < job.data.n_classes:
                by_class[<Py_ssize_t>tile.successes[i]] += tile.weight[i]
    if tile.has_deleted:
        for i from 0 <= i < tile.padded by LANES:
            count += unless(equal(load(tile.weight + i), splat(0)), splat(1))
    sums[job.layout.totals + COUNT] += lane_sum(count) if tile.has_deleted else tile.n_rows
    if job.data.offset.n_pieces:
        sums[job.layout.totals + OFFSET] += dot(tile.offset, tile.weight, tile.padded)


cdef void sum_gram(const Job* job, Tile* tile, double* sums) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec weight
    for i from 0 <= i < tile.padded by LANES:
        weight = load(tile.weight + i)
        if job.request.task == PRESENCE:
            weight = unless(equal(weight, splat(0)), splat(1))
        store(tile.residual + i, weight)
        store(tile.curvature + i, weight)
    accumulate_gradient(job, tile, sums + job.layout.gradient)
    accumulate_hessian(job, tile, sums + job.layout.hessian)


cdef void add_rows(const Job* job, const Tile* tile) noexcept nogil:
    """Add each row, times its weight, to the row of `out` for its group, or for itself."""
    cdef const Request* request = &job.request
    cdef Py_ssize_t i, j, group
    cdef double* out
    for i in range(tile.n_rows):
        group = request.groups[tile.start + i] if request.task == GROUPS else tile.start + i
        group -= request.first_group
        if not 0 <= group < request.n_groups:
            continue
        out = <double*>(request.out + group * request.out_stride)
        for j in range(tile.n_panel):
            out[tile.n_scattered + j] += tile.weight[i] * tile.panel[j * tile.pitch + i]
        if tile.n_scattered:
            add_scattered_row(tile, i, tile.weight[i], out)


cdef inline bint touches_groups(const Request* request, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.start, tile.start + tile.n_rows):
        if 0 <= request.groups[i] - request.first_group < request.n_groups:
            return True
    return False


cdef void flag_rows(const Job* job, const Tile* tile) noexcept nogil:
    cdef uint8_t* out = <uint8_t*>job.request.out + tile.start
    cdef Py_ssize_t i, j
    cdef vec x, is_number, is_infinite
    for i from 0 <= i < tile.padded by LANES:
        is_number = splat(1)
        is_infinite = splat(0)
        for j in range(tile.n_panel):
            x = load(tile.panel + j * tile.pitch + i)
            is_number = only(equal(x, x), is_number)
            is_infinite = either(equal(magnitude(x), splat(INFINITY)), is_infinite)
        store(tile.eta + i, 1 - is_number + only(is_infinite, splat(2)))
    for i in range(tile.n_rows):
        out[i] = <uint8_t>tile.eta[i]
        if tile.n_scattered:
            for j in range(tile.starts[i], tile.starts[i + 1]):
                out[i] |= (isnan(tile.value[j]) != 0) | 2 * (isinf(tile.value[j]) != 0)


cdef inline void write_eta(const Request* request, const Tile* tile) noexcept nogil:
    write_values(tile.eta, tile.n_rows, request.out_kind,
                 request.out + tile.start * request.out_stride, request.out_stride)


cdef void write_outcome(const Request* request, const Tile* tile) noexcept nogil:
    cdef char* out = request.out + 8 * (tile.start - request.first_group)
    memcpy(out, tile.successes, 8 * tile.n_rows)
    memcpy(out + request.out_stride, tile.failures, 8 * tile.n_rows)
    memcpy(out + 2 * request.out_stride, tile.offset, 8 * tile.n_rows)


cdef void score_tile(const Job* job, Tile* tile) noexcept nogil:
    cdef const Request* request = &job.request
    cdef Py_ssize_t i, whole = round_up(tile.n_rows, LANES)
    cdef double* eta = tile.eta
    project(job, tile, request.coef, 1)
    if job.data.offset.n_pieces:
        read_column(&job.data.offset, tile.start, tile.n_rows, 0, tile.offset)
        add_multiple(eta, 1, tile.offset, tile.n_rows)
    for i from 0 <= i < whole by LANES:
        store(eta + i, load(eta + i) + request.shift)
    if request.link == LINK_PROBABILITY:
        apply(SIGMOID, eta, eta, eta, whole)
    elif request.link == LINK_LOG_PROBABILITY:
        apply(LOG_SIGMOID, eta, eta, eta, whole)
    elif request.link == LINK_ODDS:
        apply(EXPONENTIAL, eta, eta, eta, whole)
    write_eta(request, tile)


cdef void visit_tile(const Job* job, Tile* tile, double* sums) noexcept nogil:
    cdef const Request* request = &job.request
    cdef Task task = request.task
    tile.has_deleted = False
    if task == GROUPS and not touches_groups(request, tile):
        return
    if task != SCORE and task != VARIANCES and task != FLAGS:
        load_outcome(job, tile)
        if task == OUTCOME:
            write_outcome(request, tile)
            return
        if tile.has_deleted and largest_magnitude(tile.weight, tile.padded) == 0:
            return
    if task == SURVEY or request.stride > 1:
        sums[job.layout.totals + WEIGHT] += column_sum(tile.weight, tile.padded)
    if task == SURVEY:
        survey(job, tile, sums)
        return

    load_predictors(job, tile)
    if tile.access == PACKED and request.hessian != FULL_HESSIAN:
        fetch_share(&job.data.x, tile, 0, 1)
    if task == LIKELIHOOD:
        project(job, tile, request.coef, job.data.n_classes * (1 + request.has_step))
        if job.data.n_classes == 1:
            sum_binomial(job, tile, sums)
        else:
            sum_multinomial(job, tile, sums)
    elif task == PRODUCT:
        project(job, tile, request.coef, job.data.n_classes)
        sum_product(job, tile, sums)
    elif task == SCORE:
        score_tile(job, tile)
    elif task == GRAM or task == PRESENCE:
        sum_gram(job, tile, sums)
    elif task == VARIANCES:
        find_variances(request, tile, tile.eta)
        write_eta(request, tile)
    elif task == FLAGS:
        flag_rows(job, tile)
    else:
        add_rows(job, tile)
    if request.extents:
        note_extents(job, tile, sums + job.layout.extents)


cdef void sweep(const Job* job, Py_ssize_t first, Py_ssize_t last, double* scratch,
                double* sums) noexcept nogil:
    """Do the job's task on the rows from `first` up to `last`, adding to sums.

    With a stride, those are the starts of blocks, and the blocks between are skipped.
    """
    cdef const Predictors* x = &job.data.x
    cdef Py_ssize_t following
    cdef Tile tile
    open_tile(job, &tile, scratch)
    tile.start = first
    while tile.start < last:
        tile.n_rows = min(tile.height, last - tile.start)
        tile.padded = round_up(tile.n_rows, STRIP)
        tile.gap = 0 if (tile.start + tile.n_rows) % BLOCK else (job.request.stride - 1) * BLOCK
        following = tile.start + tile.n_rows + tile.gap
        aim_lookahead(x, &tile, following)
        visit_tile(job, &tile, sums)
        tile.start = following
