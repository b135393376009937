# Limited-memory BFGS corrects a model of the Hessian by how the gradient changed over past steps.
#
# A corrected solve is `first_loop`, then the model's own solve, then `second_loop`: the two-loop
# recursion of Nocedal and Wright, Numerical Optimization (2006), algorithm 7.4.

cdef enum:
    MOST_PAIRS = 16

cdef struct LBFGSMemory:
    Py_ssize_t size, n_learnt
    double* steps
    double* changes                        # in the gradient, over each step
    double[MOST_PAIRS] inverse_curvatures  # 1 / (step . change)
    double[MOST_PAIRS] shares              # what the first loop took of each change


cdef int allocate_memory(LBFGSMemory* memory, Arena arena, Py_ssize_t size) except -1:
    memory.size = size
    memory.steps = arena.take(2 * MOST_PAIRS * size)
    memory.changes = memory.steps + MOST_PAIRS * size
    return 0


cdef const double* remember_step(LBFGSMemory* memory, const Point* before,
                                 const Point* after) noexcept nogil:
    """Returns the change in gradient. If it shows no curvature, forgets all and returns NULL."""
    cdef Py_ssize_t j, size = memory.size, slot = memory.n_learnt % MOST_PAIRS
    cdef double* change = memory.changes + slot * size
    for j in range(size):
        change[j] = after.gradient[j] - before.gradient[j]
    cdef double curvature = kernels.dot(change, after.step, size)
    if not curvature > 1e-280:
        memory.n_learnt = 0
        return NULL
    copy(memory.steps + slot * size, after.step, size)
    memory.inverse_curvatures[slot] = 1 / curvature
    memory.n_learnt += 1
    return change


cdef void first_loop(LBFGSMemory* memory, double* descent) noexcept nogil:
    """Remove from a descent direction what the remembered steps account for."""
    cdef Py_ssize_t i, slot, size = memory.size
    for i in range(memory.n_learnt - 1, max(memory.n_learnt - MOST_PAIRS, 0) - 1, -1):
        slot = i % MOST_PAIRS
        memory.shares[slot] = memory.inverse_curvatures[slot] * kernels.dot(
            memory.steps + slot * size, descent, size)
        kernels.add_multiple(descent, -memory.shares[slot], memory.changes + slot * size, size)


cdef void second_loop(const LBFGSMemory* memory, double* step) noexcept nogil:
    """Add those steps to the model's solution for the rest."""
    cdef Py_ssize_t i, slot, size = memory.size
    cdef double excess
    for i in range(max(memory.n_learnt - MOST_PAIRS, 0), memory.n_learnt):
        slot = i % MOST_PAIRS
        excess = memory.inverse_curvatures[slot] * kernels.dot(
            memory.changes + slot * size, step, size)
        kernels.add_multiple(step, memory.shares[slot] - excess, memory.steps + slot * size, size)
