# Judges each resample's model twice: on that resample, and on the rows as they are.

cdef enum:
    RADIX_BITS = 11
    RADIX = 1 << RADIX_BITS

cdef struct Ranked:
    uint64_t key  # rises with the row's log-odds
    Py_ssize_t row


cdef inline uint64_t sort_key(double value) noexcept nogil:
    cdef uint64_t bits = 0
    value += 0.0  # so that -0 ties with 0
    memcpy(&bits, &value, 8)
    return ~bits if bits >> 63 else bits | (1ULL << 63)


cdef Ranked* radix_sort(Ranked* items, Ranked* spare, Py_ssize_t n) noexcept nogil:
    """Sort by key, least digit first. Returns whichever of the two arrays then holds them."""
    cdef Py_ssize_t[RADIX] places
    cdef Py_ssize_t i, digit, total
    cdef int shift
    for shift from 0 <= shift < 64 by RADIX_BITS:
        memset(places, 0, sizeof(places))
        for i in range(n):
            places[(items[i].key >> shift) & (RADIX - 1)] += 1
        total = 0
        for digit in range(RADIX):
            places[digit], total = total, total + places[digit]
        for i in range(n):
            digit = (items[i].key >> shift) & (RADIX - 1)
            spare[places[digit]] = items[i]
            places[digit] += 1
        items, spare = spare, items
    return items


@cython.final
cdef class ValidationWorker(ResampleWorker):
    """Item b judges row b of `params`. The stub describes the arguments."""

    cdef Sweeper scorer
    cdef Solver solver  # of the outcome on the log-odds alone, for the calibration slope
    cdef Data recalibration
    cdef Piece piece
    cdef bint is_maximum_likelihood
    cdef const double[:, ::1] params
    cdef const double[::1] successes, failures, own_weights, log_odds
    cdef double* probabilities
    cdef Ranked* ranked
    cdef double[:, :, ::1] measures
    cdef Rows rows

    def __init__(self, Rows rows not None, Solver solver not None, Resampler resampler not None,
                 params, successes, failures, bint is_maximum_likelihood, measures):
        cdef Py_ssize_t n = rows.matrix.n_rows
        if not (measures.shape == (len(params), 2, 3) and len(successes) == len(failures) == n
                and params.shape[1] == 1 + rows.matrix.n_columns and solver.size == 2):
            raise ValueError("the shapes do not agree")
        self.prepare(resampler, n)
        self.rows, self.solver, self.params, self.measures = rows, solver, params, measures
        self.successes, self.failures = successes, failures
        self.is_maximum_likelihood = is_maximum_likelihood
        self.own_weights = solver.rows.weights
        self.log_odds = log_odds = solver.rows.matrix.dense[0]
        self.recalibration = solver.rows.data
        self.probabilities = self.arena.take(n)
        self.ranked = <Ranked*>self.arena.take(4 * n)
        self.scorer = sweeper_over(&rows.data.x, False, SCORE, 1)
        self.scorer.own_data.offset = rows.data.offset
        self.scorer.job.request.link = LINK_LOG_ODDS
        self.scorer.aim_at(log_odds)
        self.adopt(solver)
        self.adopt_sweeper(self.scorer)

    cdef int run(self, Py_ssize_t item) except -1 nogil:
        cdef double[1 + N_TOTALS] sums
        cdef const double* weights
        cdef Py_ssize_t i, side, count = 0, n = self.resampler.n_rows
        if not isfinite(self.params[item, 0]):
            return 0
        self.scorer.job.request.intercepts = &self.params[item, 0]
        self.scorer.job.request.coef = &self.params[item, 0] + 1
        self.scorer.run(sums)
        kernels.apply(SIGMOID, &self.log_odds[0], &self.log_odds[0], self.probabilities, n)
        for i in range(n):
            self.ranked[count] = Ranked(sort_key(self.log_odds[i]), i)
            count += self.own_weights[i] > 0
        cdef const Ranked* ranked = radix_sort(self.ranked, self.ranked + n, count)
        self.resample(item)
        for side in range(2):
            weights = &self.own_weights[0] if side else self.weights
            self.discriminate(ranked, count, weights, &self.measures[item, side, 0])
            # The score equations make the slope 1 on the rows that were fitted.
            self.measures[item, side, 2] = (1 if side == 0 and self.is_maximum_likelihood
                                            else self.calibration_slope(weights))
        return 0

    cdef void discriminate(self, const Ranked* ranked, Py_ssize_t count, const double* weights,
                           double* out) noexcept nogil:
        """Write the AUC, in which a tie counts as a half, and the Brier score."""
        cdef double p, events, others, tied_events = 0, tied_others = 0
        cdef double all_events = 0, others_below = 0, concordant = 0, squares = 0
        cdef Py_ssize_t i, row
        for i in range(count):
            row = ranked[i].row
            p = self.probabilities[row]
            events, others = weights[row] * self.successes[row], weights[row] * self.failures[row]
            squares += events * (1 - p) * (1 - p) + others * p * p
            tied_events += events
            tied_others += others
            if i + 1 == count or ranked[i + 1].key != ranked[i].key:
                concordant += tied_events * (others_below + tied_others / 2)
                all_events += tied_events
                others_below += tied_others
                tied_events = tied_others = 0
        out[0] = concordant / all_events / others_below
        out[1] = squares / (all_events + others_below)

    cdef double calibration_slope(self, const double* weights) except? -1 nogil:
        """NaN if it has no finite estimate."""
        cdef double[2] start = [0, 1]
        self.recalibration.weights = column_of(weights, self.resampler.n_rows, &self.piece)
        self.solver.reset(&self.recalibration, start, False)
        if not is_sound(self.solver):  # a wild model is a bad start
            self.solver.reset(&self.recalibration, NULL, False)
            if not is_sound(self.solver):
                return NAN
        return self.solver.optimum()[1]
