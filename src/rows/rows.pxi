# Predictors with their outcome.

FAMILY_NUMBERS = {
    "binomial": BINOMIAL, "multinomial": MULTINOMIAL, "ordinal": ORDINAL, "conditional": CONDITIONAL
}


cdef int set_family(Data* data, name, Py_ssize_t n_classes, bint reference) except -1:
    """Say which likelihood the data has, and so how many parameters."""
    data.family = MULTINOMIAL if n_classes > 1 else BINOMIAL
    if name is not None:
        data.family = FAMILY_NUMBERS[name]
    if n_classes < 1 or (n_classes == 1) != (data.family == BINOMIAL or data.family == CONDITIONAL):
        raise ValueError(f"the {name} family cannot have {n_classes} classes")
    data.n_classes = n_classes
    data.n_equations = n_classes - reference if data.family == MULTINOMIAL else 1
    data.n_extra = n_classes - 2 if data.family == ORDINAL else 0
    return 0


cdef int set_strata(Data* data, const int64_t[::1] starts) except -1:
    sizes = np.diff(starts)
    if sizes.sum() != data.x.n_rows or starts[0] != 0 or sizes.min(initial=2) < 1 + (
            data.family == CONDITIONAL):
        raise ValueError("the starts of strata must rise from 0 to the number of rows")
    data.strata, data.n_strata, data.largest_stratum = &starts[0], len(sizes), sizes.max(initial=0)
    return 0


@cython.final
cdef class Rows:
    """What a sweep reads. The stub describes the arguments."""

    cdef Data data
    cdef Buffer memory
    cdef readonly Matrix matrix
    cdef readonly object events, trials, weights, offset, keep, strata, stratum_ids
    cdef readonly bint intercept, reference
    cdef readonly Py_ssize_t n_classes, n_equations, n_extra

    def __init__(self, Matrix matrix not None, events, bint intercept=True, trials=None,
                 weights=None, offset=None, keep=None, Py_ssize_t n_classes=1, family=None,
                 bint reference=False, strata=None, stratum_ids=None):
        set_family(&self.data, family, n_classes, reference)
        if self.data.family == MULTINOMIAL and (trials is not None or offset is not None):
            raise ValueError("a multinomial takes neither trials nor an offset")
        if self.data.family == ORDINAL and (trials is not None or not intercept):
            raise ValueError("an ordinal family takes no trials, and needs an intercept")
        self.matrix, self.events, self.trials = matrix, events, trials
        self.weights, self.offset, self.keep = weights, offset, keep
        self.data.x = matrix.x
        self.data.intercept = self.intercept = intercept
        self.n_classes, self.n_equations = n_classes, self.data.n_equations
        self.n_extra, self.reference, self.strata = self.data.n_extra, reference, strata
        self.stratum_ids = stratum_ids
        if strata is not None:
            set_strata(&self.data, strata)
        if self.data.family == CONDITIONAL and (
                strata is None or intercept or trials is not None or keep is not None):
            raise ValueError("a conditional family needs arranged strata, and no intercept")
        self.memory = Buffer.__new__(Buffer)
        cdef Py_ssize_t n = matrix.n_rows
        cdef Piece* pieces = <Piece*>self.memory.reserve(sizeof(Piece) * (
            count_pieces(events) + count_pieces(trials) + count_pieces(weights)
            + count_pieces(offset) + count_pieces(keep)))
        pieces = view_column(events, n, &self.data.events, pieces)
        pieces = view_column(trials, n, &self.data.trials, pieces)
        pieces = view_column(weights, n, &self.data.weights, pieces)
        pieces = view_column(offset, n, &self.data.offset, pieces)
        view_column(keep, n, &self.data.keep, pieces)

    @property
    def family(self):
        return list(FAMILY_NUMBERS)[self.data.family]

    def __reduce__(self):
        return Rows, (self.matrix, self.events, self.intercept, self.trials, self.weights,
                      self.offset, self.keep, self.n_classes, self.family, self.reference,
                      self.strata, self.stratum_ids)

    def with_matrix(self, Matrix matrix):
        """The same outcome with other predictors."""
        return Rows(matrix, *self.__reduce__()[1][1:])

    def outcome(self, Py_ssize_t start, Py_ssize_t stop):
        """Weighted successes, weighted failures and offsets of these rows; 0 where deleted."""
        if self.n_classes > 1:
            raise ValueError("an outcome of classes has no successes and failures")
        stop = min(stop, self.matrix.n_rows)
        if not 0 <= start <= stop:
            raise IndexError("the rows are out of range")
        out = np.empty((3, stop - start))
        cdef Sweeper sweeper = Sweeper.over(&self.data, OUTCOME, 1)
        sweeper.own_data = self.data
        sweeper.own_data.strata = NULL  # so that the range may divide one
        sweeper.job.data = &sweeper.own_data
        sweeper.aim_at(out.T)
        sweeper.job.request.first_row = start
        sweeper.run_range(start, stop)
        return tuple(out)


def binary_events(y):
    """(y == 1, how many are) for a readable 1-D array of only 0 and 1; otherwise None."""
    cdef Piece piece
    view_array(y, 1, &piece)
    cdef Column column = Column(&piece, 1)
    cdef cnp.ndarray events = new_vector(piece.stop, cnp.NPY_BOOL)
    cdef uint8_t* out = <uint8_t*>cnp.PyArray_DATA(events)
    cdef Py_ssize_t count
    with nogil:
        count = kernels.read_events(&column, piece.stop, out)
    return (events, count) if count >= 0 else None


cdef void start_at_null(const Data* data, const double* totals, Py_ssize_t width,
                        double* start) noexcept nogil:
    """Set the intercepts among zeroed parameters to the base rates in the totals of a TALLY."""
    cdef const double* by_class = totals + N_TOTALS
    cdef double* intercepts = start + data.x.n_indexed
    cdef Py_ssize_t a, skipped = data.n_classes - data.n_equations
    cdef double base = by_class[0 if skipped else data.n_classes - 1]
    if data.family == BINOMIAL:
        intercepts[0] = (log(by_class[1]) - log(by_class[0])
                         - totals[<int>OFFSET] / totals[<int>WEIGHT])
    elif data.family == ORDINAL:
        intercepts[0] = -cumulative_logit(by_class, data.n_extra, data.n_classes)
        for a in range(data.n_extra):
            start[width + a] = cumulative_logit(by_class, a, data.n_classes) + intercepts[0]
        intercepts[0] -= totals[<int>OFFSET] / totals[<int>WEIGHT]
    else:
        for a in range(data.n_equations):
            intercepts[a * width] = log(by_class[a + skipped]) - log(base)


cdef double cumulative_logit(const double* by_class, Py_ssize_t k, Py_ssize_t count) noexcept nogil:
    """The log-odds of the classes up to k."""
    cdef double[2] sides = [0, 0]
    cdef Py_ssize_t c
    for c in range(count):
        sides[c > k] += by_class[c]
    return log(sides[0]) - log(sides[1])


cdef void note_cutpoint_extents(const Data* data, const double* cutpoints,
                                double* extents) noexcept nogil:
    """A cutpoint's step counts for more, the narrower a class that it bounds is."""
    cdef Py_ssize_t k
    cdef double gap, last_gap = 1
    for k in range(data.n_extra):
        gap = (cutpoints[k + 1] if k + 1 < data.n_extra else 0) - cutpoints[k]
        extents[k] = 1 / max(min(gap, last_gap, 1), 1e-300)
        last_gap = gap
