# Fits each group of rows. A worker copies one group at a time into memory of its own.

def sort_groups(const int32_t[::1] codes, Py_ssize_t n_groups):
    """(order, starts), where order[starts[g]:starts[g + 1]] are the rows of code g, rising.

    Rows with a negative code are left out.
    """
    cdef Py_ssize_t[::1] starts = np.zeros(n_groups + 2, np.intp)
    cdef Py_ssize_t[::1] order = np.empty(codes.shape[0], np.intp)
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            if codes[i] >= n_groups:
                raise ValueError("a row's group is out of range")
            if codes[i] >= 0:
                starts[codes[i] + 2] += 1
        for i in range(n_groups):
            starts[i + 2] += starts[i + 1]
        for i in range(codes.shape[0]):  # each start moves up to the next, into its own place
            if codes[i] >= 0:
                order[starts[codes[i] + 1]] = i
                starts[codes[i] + 1] += 1
    return order.base, starts.base[:n_groups + 1]


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address, int for_writing, int locality)


cdef void prefetch_rows(const Column* column, const Py_ssize_t* rows, Py_ssize_t n) noexcept nogil:
    """Ask for the memory that holds these rows, once for each cache line if they are adjacent."""
    cdef const char* data = column.pieces.data
    cdef Py_ssize_t i, step = 1, stride = column.pieces.stride
    if 0 < stride < 64 and rows[n - 1] - rows[0] == n - 1:
        step = 64 // stride
    for i from 0 <= i < n * (column.n_pieces == 1) by step:
        prefetch(data + rows[i] * stride, 0, 2)


cdef void gather(const Column* column, const Py_ssize_t* rows, Py_ssize_t n,
                 Piece* out) noexcept nogil:
    """Copy these rows of a column to a piece with room for as many doubles.

    Float32 stays so, since the test for aliasing allows for its rounding.
    """
    cdef const Piece* piece = column.pieces
    cdef const char* data = piece.data
    cdef char* values = <char*>out.data
    cdef Py_ssize_t i, stride = piece.stride
    cdef bint is_plain = column.n_pieces == 1 and piece.mask == NULL and piece.validity == NULL
    out.stop, out.kind = n, piece.kind
    if is_plain and piece.kind in (FLOAT64, INT64, UINT64):
        out.stride = 8
        for i in range(n):
            memcpy(values + 8 * i, data + rows[i] * stride, 8)
    elif is_plain and piece.kind in (FLOAT32, INT32, UINT32):
        out.stride = 4
        for i in range(n):
            memcpy(values + 4 * i, data + rows[i] * stride, 4)
    elif is_plain and piece.kind in (BOOL, INT8, UINT8):
        out.stride = 1
        for i in range(n):
            values[i] = data[rows[i] * stride]
    elif piece.kind == FLOAT32:
        out.stride = 4
        for i in range(n):
            (<float*>values)[i] = <float>value_at(column, rows[i])
    else:
        out.stride, out.kind = 8, FLOAT64
        for i in range(n):
            (<double*>values)[i] = value_at(column, rows[i])


@cython.final
cdef class GroupWorker(Worker):
    """Item g is the fit of group g. The stub describes the arguments."""

    cdef Solver solver
    cdef Arena arena
    cdef Data group
    cdef Column* sources  # every column that the rows have
    cdef Piece* copies    # and the group's part of each
    cdef Py_ssize_t n_columns, most_rows
    cdef const Py_ssize_t[::1] order, starts
    cdef double[:, ::1] params, errors
    cdef uint8_t[::1] is_fitted

    def __init__(self, Solver solver not None, order, starts, Py_ssize_t most_rows, params, errors,
                 is_fitted):
        cdef const Data* data = &solver.rows.data
        cdef Py_ssize_t j, n_dense = data.x.n_dense, n_factors = data.x.n_factors
        cdef Py_ssize_t room = n_dense + 2 * n_factors + 5
        if data.x.indptr != NULL or data.strata != NULL or data.n_extra:
            raise ValueError("sparse rows, strata and extra parameters cannot be gathered")
        if not params.shape == errors.shape == (len(is_fitted), solver.size):
            raise ValueError("the results have the wrong shape")
        self.solver, self.order, self.starts, self.most_rows = solver, order, starts, most_rows
        self.params, self.errors, self.is_fitted = params, errors, is_fitted
        self.adopt(solver)
        self.arena = Arena()
        self.sources = <Column*>self.take(room * sizeof(Column))
        self.copies = <Piece*>self.take(room * sizeof(Piece))
        cdef Piece* spare = <Piece*>self.take(n_dense * sizeof(Piece))
        cdef Column* dense = <Column*>self.take(n_dense * sizeof(Column))
        cdef Factor* factors = <Factor*>self.take(n_factors * sizeof(Factor))
        self.group = data[0]
        self.group.x.columns, self.group.x.factors = dense, factors
        for j in range(n_dense):
            dense[j] = self.mirror(dense_column(&data.x, j, spare + j))
        for j in range(n_factors):
            factors[j] = data.x.factors[j]
            factors[j].codes = self.mirror(factors[j].codes)
            factors[j].multiplier = self.mirror(factors[j].multiplier)
        self.group.events, self.group.trials = self.mirror(data.events), self.mirror(data.trials)
        self.group.weights, self.group.keep = self.mirror(data.weights), self.mirror(data.keep)
        self.group.offset = self.mirror(data.offset)

    cdef void* take(self, size_t size) except NULL:
        return self.arena.take(size // sizeof(double) + 1)

    cdef Column mirror(self, Column source) except *:
        """The column that will hold each group's part of this one."""
        if source.n_pieces == 0:
            return source
        cdef Piece* piece = self.copies + self.n_columns
        piece.data = <char*>self.arena.take(self.most_rows)
        self.sources[self.n_columns] = source
        self.n_columns += 1
        return Column(piece, 1)

    cdef int run(self, Py_ssize_t item) except -1 nogil:
        cdef Py_ssize_t j, n = self.starts[item + 1] - self.starts[item]
        if not 0 < n <= self.most_rows:
            return 0
        for j in range(self.n_columns):
            gather(self.sources + j, &self.order[self.starts[item]], n, self.copies + j)
        self.group.x.n_rows = n
        if item + 2 < self.starts.shape[0]:
            self.prefetch(item + 1)
        self.solver.reset(&self.group, NULL, True)
        if is_sound(self.solver) and not self.may_lack_a_level():
            write_estimates(self.solver, &self.params[item, 0],
                            &self.errors[item, 0] if self.solver.planner.needs_hessian else NULL)
            self.is_fitted[item] = True
        return 0

    cdef void prefetch(self, Py_ssize_t group) noexcept nogil:
        """Have the first rows of the likely next group arrive while this one is fitted."""
        cdef Py_ssize_t j, n = min(self.starts[group + 1] - self.starts[group], <Py_ssize_t>BLOCK)
        cdef uintptr_t address, fetched = 0
        for j in range(self.n_columns if n else 0):
            address = <uintptr_t>self.sources[j].pieces.data
            if address - fetched >= 32:  # else it is the next value in a row of the same array
                prefetch_rows(self.sources + j, &self.order[self.starts[group]], n)
                fetched = address

    cdef bint may_lack_a_level(self) noexcept nogil:
        """A penalty holds an absent level at 0, where the group's own fit has no such column."""
        cdef Py_ssize_t j
        for j in range(self.group.x.n_indexed if self.solver.objective.is_restrained() else 0):
            if self.solver.optimum()[j] == 0:
                return True
        return False
