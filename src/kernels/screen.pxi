# The sums over the rows that a scan needs of every candidate, before any is fitted.

cdef inline void add_candidate(const Screen* screen, double centre, const double* by_row,
                               double* values, double* lanes) noexcept nogil:
    """Add a tile of one candidate to its summaries, and leave what Z' is to multiply.

    Those three columns replace `values`, SHORT_BLOCK columns apart. `lanes` holds a vector for each
    Summary. A row that is missing or deleted has the value 0.
    """
    cdef vec[<int>N_SUMMARIES] total
    cdef vec g, weighted, skewed, copies, present, successes, failures
    cdef Py_ssize_t i
    cdef int k
    for k in range(<int>N_SUMMARIES):
        total[k] = load(lanes + k * LANES)
    for i from 0 <= i < SCREEN_ROWS by LANES:
        g, copies = load(values + i), load(by_row + COPIES * SCREEN_PITCH + i)
        present = unless(either(equal(g, splat(screen.missing_code)), equal(copies, splat(0))),
                         equal(g, g))
        g = only(present, g - centre)
        weighted = g * load(by_row + CURVATURE * SCREEN_PITCH + i)
        skewed = g * load(by_row + SKEW * SCREEN_PITCH + i)
        store(values + i, weighted)
        store(values + SHORT_BLOCK * SCREEN_PITCH + i, skewed)
        store(values + 2 * SHORT_BLOCK * SCREEN_PITCH + i, skewed * g)
        total[<int>LOST] += unless(present, copies)
        total[<int>SCORE_SUM] += g * load(by_row + RESIDUAL * SCREEN_PITCH + i)
        total[<int>MOMENTS] += weighted
        total[<int>SKEWED_MOMENTS] += skewed
        for k in range(1, 4):
            weighted *= g
            total[<int>MOMENTS + k] += weighted
        for k in range(1, 3):
            skewed *= g
            total[<int>SKEWED_MOMENTS + k] += skewed
        successes = choose(present, load(by_row + SUCCESS_BAR * SCREEN_PITCH + i), splat(-INFINITY))
        failures = choose(present, load(by_row + FAILURE_BAR * SCREEN_PITCH + i), splat(-INFINITY))
        total[<int>EXTREMES] = larger(total[<int>EXTREMES], successes + g)
        total[<int>EXTREMES + 1] = larger(total[<int>EXTREMES + 1], successes - g)
        total[<int>EXTREMES + 2] = larger(total[<int>EXTREMES + 2], failures + g)
        total[<int>EXTREMES + 3] = larger(total[<int>EXTREMES + 3], failures - g)
    for k in range(<int>N_SUMMARIES):
        store(lanes + k * LANES, total[k])


cdef void screen_candidates(const Screen* screen, Py_ssize_t first, Py_ssize_t count,
                            double* scratch) noexcept nogil:
    """Fill the zeroed rows of `out` for so many candidates, which share each tile of the base.

    `scratch` starts as zeros, and has SCREEN_PITCH doubles for each column of `base`, for each
    candidate, and for 3 * SHORT_BLOCK + 3 more.
    """
    cdef Py_ssize_t n = screen.x.n_rows, n_columns = N_BY_ROW + screen.width
    cdef Py_ssize_t start, height, j, k, c, done, taken
    cdef double* values = scratch + (n_columns + 3) * SCREEN_PITCH
    cdef double* lanes = values + 3 * SHORT_BLOCK * SCREEN_PITCH
    cdef double* out
    cdef Lookahead ahead = no_lookahead(scratch)
    cdef Piece spare
    cdef Column column
    for c in range(count):
        fill(lanes + c * SCREEN_PITCH, 0, EXTREMES * LANES)
        fill(lanes + c * SCREEN_PITCH + EXTREMES * LANES, -INFINITY, 4 * LANES)
    for start from 0 <= start < n by SCREEN_ROWS:
        height = min(<Py_ssize_t>SCREEN_ROWS, n - start)
        for j in range(n_columns):
            memcpy(scratch + j * SCREEN_PITCH, screen.base + j * n + start, height * sizeof(double))
            fill(scratch + j * SCREEN_PITCH + height, 0, SCREEN_ROWS - height)
        for done from 0 <= done < count by SHORT_BLOCK:
            taken = min(<Py_ssize_t>SHORT_BLOCK, count - done)
            for c in range(taken):
                column = dense_column(screen.x, first + done + c, &spare)
                read_column(&column, start, height, 0, values + c * SCREEN_PITCH)
            for c in range(taken):
                add_candidate(screen, screen.centres[first + done + c], scratch,
                              values + c * SCREEN_PITCH, lanes + (done + c) * SCREEN_PITCH)
            out = screen.out + (first + done) * screen.out_stride + N_SUMMARIES
            for k in range(screen.n_products):
                for j in range(0, screen.width, 4):
                    cross(values + k * SHORT_BLOCK * SCREEN_PITCH, taken,
                          scratch + (N_BY_ROW + j) * SCREEN_PITCH, SCREEN_PITCH, SCREEN_ROWS, out,
                          screen.out_stride, &ahead)
                    out += 4
    for c in range(count):
        out, values = screen.out + (first + c) * screen.out_stride, lanes + c * SCREEN_PITCH
        for j in range(<int>N_SUMMARIES):
            out[j] = (lane_sum(load(values + j * LANES)) if j < EXTREMES
                      else lane_max(load(values + j * LANES)))
