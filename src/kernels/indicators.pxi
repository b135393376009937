# What turning a column of 0 and 1 from one value to the other does to a binomial's probabilities.

cdef void sum_indicators(const Job* job, Tile* tile, double* out) noexcept nogil:
    """For each of the panel's columns in `groups`, add to a row of sums of its own.

    The row holds X' w (v1 - v0), where v is p (1 - p) with the column at 0 or at 1, and then the
    INDICATOR_TOTALS. Each row of data already has one of the two values, so only the other costs
    an exponential.
    """
    cdef const Request* request = &job.request
    cdef Py_ssize_t a, i, j, count, first, width = job.layout.width
    cdef Py_ssize_t stride = width + N_INDICATOR_TOTALS
    cdef const double* column
    cdef double* totals
    cdef double slope
    cdef vec x, sign, p, v, weight, counts, change, at_one, ones, others
    find_linear_predictors(job, tile)
    for i from 0 <= i < tile.padded by LANES:
        store(tile.eta + i, unless(equal(load(tile.weight + i), splat(0)),
                                   load(tile.eta + i) + load(tile.offset + i)))
        store(tile.residual + i, chance_and_variance(load(tile.eta + i), &v))
        store(tile.curvature + i, v)
    for first from 0 <= first < request.n_groups by SPARE_COLUMNS:
        count = min(request.n_groups - first, <Py_ssize_t>SPARE_COLUMNS)
        for a in range(count):
            j = request.groups[first + a]
            column, slope = tile.panel + j * tile.pitch, tile.coef[j]
            change = at_one = ones = others = splat(0)
            for i from 0 <= i < tile.padded by LANES:
                x, weight = load(column + i), load(tile.weight + i)
                sign = 1 - 2 * x
                p = chance_and_variance(load(tile.eta + i) + sign * slope, &v)
                change += weight * sign * (p - load(tile.residual + i))
                at_one += weight * choose(equal(x, splat(0)), v, load(tile.curvature + i))
                store(tile.spare + a * tile.pitch + i,
                      weight * sign * (v - load(tile.curvature + i)))
                counts = unless(equal(weight, splat(0)), splat(1))
                ones += only(equal(x, splat(1)), counts)
                others += unless(either(equal(x, splat(0)), equal(x, splat(1))), counts)
            totals = out + (first + a) * stride + width
            totals[<int>MEAN_CHANGE] += lane_sum(change)
            totals[<int>VARIANCE_AT_ONE] += lane_sum(at_one)
            totals[<int>N_ONES] += lane_sum(ones)
            totals[<int>N_OTHERS] += lane_sum(others)
            for i in range(tile.n_rows if tile.n_indexed else 0):
                add_indexed_row(tile, i, tile.spare[a * tile.pitch + i], totals - width)
        pace(&tile.ahead, 1, 1 + (tile.n_panel + 3) // 4 * (tile.padded // LANES))
        for j in range(0, tile.n_panel, 4):
            cross(tile.spare, count, tile.panel + j * tile.pitch, tile.pitch, tile.padded,
                  out + first * stride + tile.n_indexed + j, stride, &tile.ahead)


cdef inline vec chance_and_variance(vec eta, vec* variance) noexcept nogil:
    cdef vec t = tail_odds(magnitude(eta)), likely = splat(1) / (1 + t)
    variance[0] = t * likely * likely
    return choose(less(eta, splat(0)), t * likely, likely)
