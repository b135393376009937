# Predictors with their outcome.

@cython.final
cdef class Rows:
    """What a sweep reads. The stub describes the arguments."""

    cdef Data data
    cdef Buffer memory
    cdef readonly Matrix matrix
    cdef readonly object events, trials, weights, offset, keep
    cdef readonly bint intercept
    cdef readonly Py_ssize_t n_classes

    def __init__(self, Matrix matrix not None, events, bint intercept=True, trials=None,
                 weights=None, offset=None, keep=None, Py_ssize_t n_classes=1):
        if n_classes < 1 or n_classes > 1 and (trials is not None or offset is not None):
            raise ValueError("a multinomial takes neither trials nor an offset")
        self.matrix, self.events, self.trials = matrix, events, trials
        self.weights, self.offset, self.keep = weights, offset, keep
        self.data.x = matrix.x
        self.data.intercept = self.intercept = intercept
        self.data.n_classes = self.n_classes = n_classes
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

    def __reduce__(self):
        return Rows, (self.matrix, self.events, self.intercept, self.trials, self.weights,
                      self.offset, self.keep, self.n_classes)

    def with_matrix(self, Matrix matrix):
        """The same outcome with other predictors."""
        return Rows(matrix, self.events, self.intercept, self.trials, self.weights, self.offset,
                    self.keep, self.n_classes)

    def outcome(self, Py_ssize_t start, Py_ssize_t stop):
        """Weighted successes, weighted failures and offsets of these rows; 0 where deleted."""
        stop = min(stop, self.matrix.n_rows)
        if not 0 <= start <= stop:
            raise IndexError("the rows are out of range")
        out = np.empty((3, stop - start))
        cdef Sweeper sweeper = Sweeper.over(&self.data, OUTCOME, 1)
        sweeper.job.request.out = cnp.PyArray_BYTES(out)
        sweeper.job.request.out_stride = 8 * (stop - start)
        sweeper.job.request.first_group = start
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
