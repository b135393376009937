# Shares a Cholesky factorisation, and the inversion of its factor, between threads.
#
# Threads take slabs of rows in turn. Each entry is computed in the same way whichever thread has
# it, so any number of them gives the same bits.

cdef enum:
    SLAB = 4 * BAND  # rows, which stay in cache while the rows above them pass by


cdef void factorise_slabs(const Factorisation* task, Py_ssize_t* taken, Py_ssize_t* done,
                          Py_ssize_t* weak) noexcept nogil:
    """A slab goes as far to the right as the rows above it are `done`, and then waits for more."""
    cdef Py_ssize_t first, last, begin, end, found = 0, spins = 0
    while True:
        first = SLAB * shared_increment(taken)
        if first >= task.size:
            return
        last, begin = min(first + SLAB, task.size), 0
        while begin < last:
            end = shared_load(done)
            end = last if end == first else end
            if end == begin:
                wait_a_little(&spins)
                continue
            found = kernels.factorise_rows(task, first, last, begin, end)
            begin = end
        weak[0] += found
        shared_store(done, last)


cdef Py_ssize_t find_factor(Factorisation task, int threads) noexcept nogil:
    """Returns the number of weak columns. threads=0 means as many as are allowed."""
    cdef Py_ssize_t[3] counts = [0, 0, 0]
    threads = team_size(threads, <double>task.size * task.size * task.size / 200)
    if threads == 1:
        factorise_slabs(&task, counts, counts + 1, counts + 2)
    else:
        with parallel(num_threads=threads):
            factorise_slabs(&task, counts, counts + 1, counts + 2)
    return counts[2]


cdef void invert_factor(const double* lower, const double* reciprocal, Py_ssize_t size,
                        Py_ssize_t stride, double* upper, int threads) noexcept nogil:
    """Set upper = inv(lower)', so that upper upper' is the inverse of the matrix."""
    cdef Py_ssize_t slab
    threads = team_size(threads, <double>size * size * size / 200)
    if threads == 1:
        for slab in range(round_up(size, SLAB) // SLAB):
            kernels.invert_rows(lower, reciprocal, size, stride, slab * SLAB,
                                min((slab + 1) * SLAB, size), upper)
        return
    for slab in prange(round_up(size, SLAB) // SLAB, num_threads=threads, schedule="dynamic"):
        kernels.invert_rows(lower, reciprocal, size, stride, slab * SLAB,
                            min((slab + 1) * SLAB, size), upper)
