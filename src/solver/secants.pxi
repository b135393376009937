# Limited-memory BFGS: corrects a model of the Hessian by how the gradient changed over past steps.
#
# A corrected solve is `discount`, then the model's own solve, then `restore`.

cdef enum:
    MEMORY = 16  # steps remembered

cdef struct Secants:
    Py_ssize_t size, n_learnt
    double* steps
    double* changes
    double[MEMORY] inverse_curvatures
    double[MEMORY] shares  # what `discount` took of each change


cdef int allocate_secants(Secants* secants, Arena arena, Py_ssize_t size) except -1:
    secants.size = size
    secants.steps = arena.take(2 * MEMORY * size)
    secants.changes = secants.steps + MEMORY * size
    return 0


cdef const double* learn_secant(Secants* secants, const Point* before,
                                const Point* after) noexcept nogil:
    """Returns the change in gradient. If it shows no curvature, forgets all and returns NULL."""
    cdef Py_ssize_t j, size = secants.size, slot = secants.n_learnt % MEMORY
    cdef double* change = secants.changes + slot * size
    for j in range(size):
        change[j] = after.gradient[j] - before.gradient[j]
    cdef double curvature = kernels.dot(change, after.step, size)
    if not curvature > 1e-280:
        secants.n_learnt = 0
        return NULL
    copy(secants.steps + slot * size, after.step, size)
    secants.inverse_curvatures[slot] = 1 / curvature
    secants.n_learnt += 1
    return change


cdef void discount(Secants* secants, double* descent) noexcept nogil:
    """Remove from a descent direction what the remembered steps account for."""
    cdef Py_ssize_t i, slot, size = secants.size
    for i in range(secants.n_learnt - 1, max(secants.n_learnt - MEMORY, 0) - 1, -1):
        slot = i % MEMORY
        secants.shares[slot] = secants.inverse_curvatures[slot] * kernels.dot(
            secants.steps + slot * size, descent, size)
        kernels.add_multiple(descent, -secants.shares[slot], secants.changes + slot * size, size)


cdef void restore(const Secants* secants, double* step) noexcept nogil:
    """Add those steps to the model's solution for the rest."""
    cdef Py_ssize_t i, slot, size = secants.size
    cdef double excess
    for i in range(max(secants.n_learnt - MEMORY, 0), secants.n_learnt):
        slot = i % MEMORY
        excess = secants.inverse_curvatures[slot] * kernels.dot(
            secants.changes + slot * size, step, size)
        kernels.add_multiple(step, secants.shares[slot] - excess, secants.steps + slot * size, size)
