# The step rule for penalised problems whose Hessian costs too much.

cdef double HIDDEN_DISTANCE = 1e-4  # the most that the last step may leave in a flat direction


def row_costs(Rows rows not None):
    """Rough processor cycles a row, for a sweep without the Hessian and for one with it."""
    cdef Sweeper sweeper = Sweeper.over(&rows.data, LIKELIHOOD, 1)
    cdef Job* job = &sweeper.job
    job.layout = lay_out_sums(job)
    return row_cost(job, NO_HESSIAN), row_cost(job, FULL_HESSIAN)


@cython.final
cdef class ConjugateGradientRule(StepRule):
    """Newton's step by conjugate gradients, each of which costs one sweep.

    They are conditioned by the Hessian's diagonal, and by the columns' correlations if those are
    given. Adding one vector to every class of a multinomial changes only the penalty, so a
    ridge's optimum sums to 0 over the classes, and its steps are kept to that.

    With an L1 term the objective is smooth within an orthant. The step is taken in the one that
    the gradient leads into, and a coefficient that would leave it stops at zero.
    """

    cdef double* diagonal
    cdef double* scale        # 1 / sqrt(diagonal) where a coefficient may move, else 0
    cdef double* descent
    cdef double* residual
    cdef double* direction
    cdef double* product
    cdef double* class_mean
    cdef Cholesky correlations  # of size 0 if there are none
    cdef double flattest        # a guess at the least eigenvalue, once the diagonal is scaled to 1
    cdef double caution         # scales the damping; it rises when a step has to be shortened
    cdef Py_ssize_t n_trials    # along the last step

    cdef int allocate(self, Arena arena) except -1:
        self.caution = 0.3
        self.diagonal = arena.take(self.size)
        self.scale = arena.take(self.size)
        self.descent = arena.take(self.size)
        self.residual = arena.take(self.size)
        self.direction = arena.take(self.size)
        self.product = arena.take(self.size)
        if self.size > self.objective.width and not self.objective.l1:
            self.class_mean = arena.take(self.objective.width)
        return 0

    cdef int correlate(self, Arena arena, const double[:, ::1] correlations) except -1:
        cdef Py_ssize_t i, width = self.objective.width
        if not correlations.shape[0] == correlations.shape[1] == width:
            raise ValueError("the correlations have the wrong shape")
        self.correlations = new_cholesky(arena, width, True)
        cdef double* matrix = self.correlations.upper
        for i in range(width):
            copy(matrix + i * self.correlations.stride, &correlations[i, 0], i)
            matrix[i * (self.correlations.stride + 1)] = 1 + 1e-9
        if decompose(&self.correlations, matrix, NULL, 0):
            self.correlations.size = 0
        return 0

    cdef bint adopt(self, double* hessian) noexcept nogil:
        copy(self.diagonal, hessian, self.size)
        return True

    cdef void find_descent(self, const Point* at) noexcept nogil:
        """Set the steepest descent, and what follows from the coefficients that it moves."""
        cdef Py_ssize_t j
        cdef double l1, descent, count = 0, trace = 0
        cdef bint moves
        for j in range(self.size):
            l1 = self.objective.l1 * self.objective.penalised[j]
            if at.coef[j] == 0:
                descent = soft_threshold(-at.gradient[j], l1)
            else:
                descent = -at.gradient[j] - (l1 if at.coef[j] > 0 else -l1)
            moves = not self.objective.absent[j] and (at.coef[j] != 0 or descent != 0 or l1 == 0)
            self.descent[j] = descent * moves
            self.scale[j] = moves / sqrt(max(self.diagonal[j], 1e-200))
            count += moves * self.objective.penalised[j]
            trace += moves * self.objective.penalised[j] * self.diagonal[j]
        self.flattest = max(self.objective.l2 * count / max(trace, 1e-300),
                            1e-3 if self.objective.l1 else 1e-8)

    cdef void centre_classes(self, double* vector) noexcept nogil:
        cdef Py_ssize_t c, width = self.objective.width, classes = self.size // width
        clear(self.class_mean, width)
        for c in range(classes):
            kernels.add_multiple(self.class_mean, 1.0 / classes, vector + c * width, width)
        for c in range(classes):
            kernels.add_multiple(vector + c * width, -1, self.class_mean, width)

    cdef double condition(self, double* out) noexcept nogil:
        """Set out to a rough solution for the residual. Returns their product."""
        cdef const double* scale = self.scale
        cdef const double* residual = self.residual
        cdef Py_ssize_t c, j, size = self.size
        if self.correlations.size:
            for j in range(size):
                out[j] = scale[j] * residual[j]
            for c in range(size // self.correlations.size):
                substitute(&self.correlations, out + c * self.correlations.size)
            for j in range(size):
                out[j] *= scale[j]
        else:
            for j in range(size):
                out[j] = scale[j] * residual[j] * scale[j]
        if self.class_mean != NULL:
            self.centre_classes(out)
        return kernels.dot(out, residual, size)

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef Py_ssize_t j, iteration, size = self.size
        cdef double curvature, length, following, gain, distance, accuracy
        cdef double unit = 3 / max(at.objective, 1e-300)  # takes a decrement to a squared distance
        cdef double* direction = self.direction
        cdef double* product = self.product
        self.find_descent(at)
        copy(self.residual, self.descent, size)
        if self.class_mean != NULL:
            self.centre_classes(self.residual)
        cdef double current = self.condition(direction)
        cdef double first = current
        # A lasso's Hessian may be singular, so add a share of its diagonal that fades near the end.
        cdef double damping = self.caution * min(sqrt(unit * first), 1) if self.objective.l1 else 0
        self.decrement = self.n_trials = 0
        clear(step, size)
        for iteration in range(1, 1001):
            if not current > 0:
                break
            self.objective.multiply(direction, product)
            for j in range(size if damping else 0):
                product[j] += damping * self.diagonal[j] * direction[j]
            curvature = kernels.dot(direction, product, size)
            if not curvature > 0:
                break
            length = current / curvature
            gain = length * current
            self.decrement += gain
            kernels.add_multiple(step, length, direction, size)
            kernels.add_multiple(self.residual, -length, product, size)
            following = self.condition(product)
            # Solve only as well as the quadratic model deserves, which is roughly in proportion
            # to the step's own size in log-odds. Both the residual and the gain must show it.
            # A step so small that it may be the last must leave nothing in a flat direction.
            distance = sqrt(unit * self.decrement)
            accuracy = min(max(distance, 1e-2), 0.3) if distance > 1e-7 else 0.2
            if following < accuracy * accuracy * first and gain * iteration < self.decrement and (
                    distance > 1e-6 or sqrt(unit * following) < HIDDEN_DISTANCE * self.flattest):
                break
            length = following / current
            for j in range(size):
                direction[j] = product[j] + length * direction[j]
            current = following
        return 0

    cdef void learn(self, const Point* before, const Point* after) noexcept nogil:
        self.caution = min(max(self.caution * (0.5 if self.n_trials == 1 else 4), 1e-6), 10)

    cdef void confine(self, const Point* origin, Point* trial) noexcept nogil:
        cdef Py_ssize_t j
        cdef double side
        self.n_trials += 1
        for j in range(self.size if self.objective.l1 else 0):
            side = origin.coef[j] if origin.coef[j] else self.descent[j]
            if self.objective.penalised[j] and (trial.coef[j] > 0) != (side > 0):
                trial.coef[j] = 0
                trial.step[j] = -origin.coef[j]
