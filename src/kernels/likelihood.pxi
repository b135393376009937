# From a tile's linear predictors to its loss, residuals and curvature, and on to the sums.

# A row fitted correctly beyond these log-odds has no residual, no curvature and no say in the
# move. Cutting all three off together keeps the proof of existence sound, and sums normal.
cdef enum:
    SATURATION = 700


cdef inline vec tail_odds(vec distance) noexcept nogil:
    return unless(less(splat(SATURATION), distance), scaled_exp(-distance, 0))


cdef inline double weigh_binomial(bint unit_weights, bint firth, const Job* job,
                                  Tile* tile) noexcept nogil:
    """Set the residuals w (p - y) and the curvature w p (1 - p), and return the loss.

    With t = exp(-|eta|), the likelier outcome has probability 1 / (1 + t) and the other t times
    that. Neither is formed by subtraction, so both tails keep their digits.

    With weights of 0 or 1, the sum of log(1 + t) is the logarithm of one product. It is carried
    as its excess over 1, so that tiny terms count.

    For Firth's method the curvature column comes in holding x'Vx. Each row then gains half its
    leverage as successes and half as failures. The loss is known by then, so in its place
    comes the sum of half the leverages times x'Vx, which bounds how far the prior can bend it.
    """
    cdef double* etas = tile.eta
    cdef double* residuals = tile.residual
    cdef double* curvatures = tile.curvature
    cdef const double* all_successes = tile.successes
    cdef const double* all_failures = tile.failures
    cdef const double* offsets = tile.offset
    cdef Py_ssize_t i, padded = tile.padded
    cdef vec eta, t, negative, likely, unlikely, right, wrong, weight, extra, residual
    cdef vec loss = splat(0), excess = splat(0)
    cdef double floor = job.request.floor
    for i from 0 <= i < padded by LANES:  # a loop of its own, so that more iterations overlap
        eta = load(etas + i) + load(offsets + i)
        store(etas + i, eta)
        store(residuals + i, tail_odds(magnitude(eta)))
    for i from 0 <= i < padded by LANES:
        eta = load(etas + i)
        t = load(residuals + i)
        negative = less(eta, splat(0))
        right = choose(negative, load(all_failures + i), load(all_successes + i))
        wrong = choose(negative, load(all_successes + i), load(all_failures + i))
        weight = right + wrong
        likely = splat(1) / (1 + t)
        unlikely = t * likely
        if firth:
            extra = (0.5 * job.request.firth) * weight * likely * unlikely * load(curvatures + i)
            right += extra
            wrong += extra
            weight = right + wrong
            loss += extra * load(curvatures + i)
        elif unit_weights:
            loss += wrong * magnitude(eta)
            excess = excess * (1 + weight * t) + weight * t
        else:
            loss += wrong * magnitude(eta) + weight * log_one_plus(t)
        residual = wrong * likely - right * unlikely
        store(residuals + i, choose(negative, -residual, residual))
        store(curvatures + i, larger(floor * magnitude(residual), weight * likely * unlikely))
    return lane_sum(loss + log_one_plus(excess))


cdef double binomial_move(const Tile* tile) noexcept nogil:
    """The largest change in log-odds that the step made."""
    cdef vec eta, change, wrong, settled, top = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.padded by LANES:
        eta = load(tile.eta + i)
        change = magnitude(load(tile.eta + tile.pitch + i))
        wrong = choose(less(eta, splat(0)), load(tile.successes + i), load(tile.failures + i))
        settled = only(equal(wrong, splat(0)), less(SATURATION + change, magnitude(eta)))
        top = larger(unless(either(settled, equal(load(tile.weight + i), splat(0))), change), top)
    return lane_max(top)


cdef void sum_binomial(const Job* job, Tile* tile, double* sums) noexcept nogil:
    cdef const Request* request = &job.request
    cdef double loss
    if request.root != NULL:
        find_variances(request, tile, tile.curvature)
        loss = weigh_binomial(False, True, job, tile)
    elif (job.data.weights.n_pieces or job.data.trials.n_pieces
          or job.coordinates.weight_scale != 1):
        loss = weigh_binomial(False, False, job, tile)
    else:
        loss = weigh_binomial(True, False, job, tile)
    sums[job.layout.totals + LOSS] += loss
    if request.has_step:
        sums[MOVE] = max(sums[MOVE], binomial_move(tile))
    if request.cache != NULL:
        memcpy(request.cache + tile.start, tile.curvature, tile.n_rows * sizeof(double))
    accumulate_gradient(job, tile, sums + job.layout.gradient)
    accumulate_hessian(job, tile, sums + job.layout.hessian)


cdef double weigh_multinomial(Py_ssize_t classes, Tile* tile) noexcept nogil:
    """Turn eta into probabilities, set the residuals w (p - y), and return the loss.

    The observed class's residual is minus the sum of the others', and the loss takes the
    logarithm of 1 plus the odds against the likeliest class, so that neither cancels.
    """
    cdef Py_ssize_t c, i, pitch = tile.pitch
    cdef vec eta, top, own, rest, others, is_top, is_own, odds, share, weight, label
    cdef vec loss = splat(0)
    for i from 0 <= i < tile.padded by LANES:
        label = load(tile.successes + i)
        weight = load(tile.weight + i)
        top = load(tile.eta + i)
        for c in range(1, classes):
            top = larger(load(tile.eta + c * pitch + i), top)
        own = splat(0)
        rest = splat(0)
        others = splat(0)
        share = splat(-1)  # counts the classes that tie with the likeliest
        for c in range(classes):
            eta = load(tile.eta + c * pitch + i)
            odds = tail_odds(top - eta)
            store(tile.eta + c * pitch + i, odds)
            is_top = equal(eta, top)
            is_own = equal(label, splat(c))
            rest += unless(is_top, odds)
            share += only(is_top, splat(1))
            own += only(is_own, eta)
            others += unless(is_own, odds)
        rest += share
        loss += weight * (top - own + log_one_plus(rest))
        share = splat(1) / (1 + rest)
        for c in range(classes):
            odds = load(tile.eta + c * pitch + i)
            store(tile.eta + c * pitch + i, odds * share)
            store(tile.residual + c * pitch + i,
                  weight * share * choose(equal(label, splat(c)), -others, odds))
    return lane_sum(loss)


cdef double multinomial_move(Py_ssize_t classes, const Tile* tile) noexcept nogil:
    """The largest change that the step made in the log-odds between two classes."""
    cdef vec change, low, high, top = splat(0)
    cdef Py_ssize_t c, i
    for i from 0 <= i < tile.padded by LANES:
        low = splat(INFINITY)
        high = splat(-INFINITY)
        for c in range(classes, 2 * classes):
            change = load(tile.eta + c * tile.pitch + i)
            low = smaller(change, low)
            high = larger(change, high)
        top = larger(unless(equal(load(tile.weight + i), splat(0)), high - low), top)
    return lane_max(top)


cdef void sum_multinomial(const Job* job, Tile* tile, double* sums) noexcept nogil:
    """Only the lower half of each pair of classes' block of the Hessian is summed."""
    cdef Py_ssize_t a, b, i, classes = job.data.n_classes, pitch = tile.pitch
    cdef const Layout* layout = &job.layout
    cdef bint full = job.request.hessian == FULL_HESSIAN
    cdef vec share, other
    if job.request.has_step:
        sums[MOVE] = max(sums[MOVE], multinomial_move(classes, tile))
    sums[layout.totals + LOSS] += weigh_multinomial(classes, tile)
    accumulate_gradient(job, tile, sums + layout.gradient)
    if job.request.cache != NULL:
        for a in range(classes):
            memcpy(job.request.cache + a * job.data.x.n_rows + tile.start, tile.eta + a * pitch,
                   tile.n_rows * sizeof(double))
    if job.request.hessian == NO_HESSIAN:
        return
    for i from 0 <= i < tile.padded by LANES:  # 1 - p of a class near certainty, without cancelling
        other = splat(0)
        for a in range(classes):
            share = load(tile.eta + a * pitch + i)
            other += unless(less(splat(0.75), share), share)
        store(tile.failures + i, other)
    for a in range(classes):
        for b in range(0 if full else a, a + 1):
            for i from 0 <= i < tile.padded by LANES:
                share = load(tile.eta + b * pitch + i)
                other = -share
                if a == b:
                    other = choose(less(splat(0.75), share), load(tile.failures + i), 1 - share)
                store(tile.curvature + i,
                      load(tile.weight + i) * load(tile.eta + a * pitch + i) * other)
            accumulate_hessian(
                job, tile, sums + layout.hessian + (a * layout.stride * full + b) * layout.width)


cdef void sum_product(const Job* job, Tile* tile, double* sums) noexcept nogil:
    """Add the Hessian times the vector whose projection is in eta."""
    cdef Py_ssize_t c, i, classes = job.data.n_classes, pitch = tile.pitch
    cdef vec mean, pivot
    for c in range(classes):
        memcpy(tile.residual + c * pitch, job.request.cache + c * job.data.x.n_rows + tile.start,
               tile.n_rows * sizeof(double))
        fill(tile.residual + c * pitch + tile.n_rows, 0, tile.padded - tile.n_rows)
    if classes == 1:
        multiply(tile.residual, tile.eta, tile.residual, tile.padded)
    else:
        for i from 0 <= i < tile.padded by LANES:
            mean = splat(0)
            pivot = splat(0)  # Measuring from a class near certainty keeps the others' digits.
            for c in range(classes):
                pivot += only(less(splat(0.75), load(tile.residual + c * pitch + i)),
                              load(tile.eta + c * pitch + i))
            for c in range(classes):
                store(tile.eta + c * pitch + i, load(tile.eta + c * pitch + i) - pivot)
                mean += load(tile.residual + c * pitch + i) * load(tile.eta + c * pitch + i)
            for c in range(classes):
                store(tile.residual + c * pitch + i,
                      load(tile.weight + i) * load(tile.residual + c * pitch + i)
                      * (load(tile.eta + c * pitch + i) - mean))
    accumulate_gradient(job, tile, sums + job.layout.gradient)
