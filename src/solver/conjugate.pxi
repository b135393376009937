# The step rule for penalised problems whose Hessian costs too much.

cdef double HIDDEN_DISTANCE = 1e-4  # the most that the last step may leave in a flat direction
cdef enum:
    MOST_ORTHANTS = 50              # that one step of a lasso visits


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

    With an L1 term the model is smooth within an orthant. It is minimised in the one that the
    gradient leads into, a coefficient that would leave it stops at zero, and this is repeated.
    """

    cdef double* diagonal
    cdef double* scale        # 1 / sqrt(diagonal) where a coefficient may move, else 0
    cdef double* descent
    cdef double* residual
    cdef double* direction
    cdef double* product
    cdef double* class_mean
    cdef double* means          # of the columns under the curvature, 0 for the intercept; or NULL
    cdef Cholesky correlations  # of size 0 if there are none
    cdef double flattest        # a guess at the least eigenvalue, once the diagonal is scaled to 1
    cdef double caution         # scales the damping; it rises when a step has to be shortened
    cdef double unit            # takes a decrement to a squared distance
    cdef double* target         # with an L1 term: the coefficients that the step leads to,
    cdef double* slope          # and the model's gradient there

    cdef int allocate(self, Arena arena) except -1:
        self.caution = 0.3
        self.diagonal = arena.take(self.size)
        self.scale = arena.take(self.size)
        self.descent = arena.take(self.size)
        self.residual = arena.take(self.size)
        self.direction = arena.take(self.size)
        self.product = arena.take(self.size)
        if self.objective.l1:
            self.target = arena.take(self.size)
            self.slope = arena.take(self.size)
        elif self.size > self.objective.width:
            self.class_mean = arena.take(self.objective.width)
        elif self.objective.sweeper.job.data.intercept:
            self.means = arena.take(self.size)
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
        if self.objective.kind == DIAGONAL_HESSIAN:
            copy(self.diagonal, hessian, self.size)
        return True

    cdef int centre_diagonal(self) except -1 nogil:
        """Condition as if every column were centred, which frees it from the intercept."""
        cdef Py_ssize_t j, intercept = self.objective.sweeper.job.data.x.n_scattered
        cdef double total = max(self.diagonal[intercept], 1e-200)
        clear(self.direction, self.size)
        self.direction[intercept] = 1
        self.objective.multiply(self.direction, self.means)
        self.means[intercept] = 0
        for j in range(self.size):
            self.means[j] /= total
            self.diagonal[j] = max(self.diagonal[j] - total * self.means[j] * self.means[j],
                                   1e-8 * self.diagonal[j])
        return 0

    cdef double find_descent(self, const double* coef, const double* gradient) noexcept nogil:
        """Set the steepest descent and the first direction, and return their product."""
        cdef Py_ssize_t j
        cdef double l1, descent, count = 0, trace = 0
        cdef bint moves
        for j in range(self.size):
            l1 = self.objective.l1 * self.objective.penalised[j]
            if coef[j] == 0:
                descent = soft_threshold(-gradient[j], l1)
            else:
                descent = -gradient[j] - (l1 if coef[j] > 0 else -l1)
            moves = not self.objective.absent[j] and (coef[j] != 0 or descent != 0 or l1 == 0)
            self.descent[j] = descent * moves
            self.scale[j] = moves / sqrt(max(self.diagonal[j], 1e-200))
            count += moves * self.objective.penalised[j]
            trace += moves * self.objective.penalised[j] * self.diagonal[j]
        self.flattest = max(self.objective.l2 * count / max(trace, 1e-300),
                            1e-3 if self.objective.l1 else 1e-8)
        copy(self.residual, self.descent, self.size)
        if self.class_mean != NULL:
            self.centre_classes(self.residual)
        return self.condition(self.direction)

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
        cdef Py_ssize_t c, j, intercept, size = self.size
        if self.correlations.size:
            for j in range(size):
                out[j] = scale[j] * residual[j]
            for c in range(size // self.correlations.size):
                substitute(&self.correlations, out + c * self.correlations.size)
            for j in range(size):
                out[j] *= scale[j]
        elif self.means != NULL:
            intercept = self.objective.sweeper.job.data.x.n_scattered
            for j in range(size):
                out[j] = scale[j] * (residual[j] - self.means[j] * residual[intercept]) * scale[j]
            out[intercept] -= kernels.dot(self.means, out, size)
        else:
            for j in range(size):
                out[j] = scale[j] * residual[j] * scale[j]
        if self.class_mean != NULL:
            self.centre_classes(out)
        return kernels.dot(out, residual, size)

    cdef double solve(self, double first, double damping, double* step) except -1 nogil:
        """Go on from `find_descent`, which gave `first`. Returns the step's decrement."""
        cdef Py_ssize_t j, iteration, size = self.size
        cdef double curvature, length, following, gain, distance, accuracy
        cdef double current = first, decrement = 0
        cdef double* direction = self.direction
        cdef double* product = self.product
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
            decrement += gain
            kernels.add_multiple(step, length, direction, size)
            kernels.add_multiple(self.residual, -length, product, size)
            following = self.condition(product)
            # Solve only as well as the quadratic model deserves, which is roughly in proportion
            # to the step's own size in log-odds. Both the residual and the gain must show it.
            # A step so small that it may be the last must leave nothing in a flat direction.
            distance = sqrt(self.unit * decrement)
            accuracy = min(max(distance, 1e-2), 0.3) if distance > 1e-7 and not damping else 0.2
            if following < accuracy * accuracy * first and gain * iteration < decrement and (
                    distance > 1e-6
                    or sqrt(self.unit * following) < HIDDEN_DISTANCE * self.flattest):
                break
            # A lasso's step is wasted once much of it lies outside the orthant.
            if damping and iteration % 4 == 0 and self.overshoot(step) > 0.25 * decrement:
                break
            length = following / current
            for j in range(size):
                direction[j] = product[j] + length * direction[j]
            current = following
        return decrement

    cdef inline double beyond_orthant(self, Py_ssize_t j, double change) noexcept nogil:
        """Where this change takes a coefficient of the target, if that is past 0; else 0."""
        cdef double side = self.target[j] if self.target[j] else self.descent[j]
        cdef double landing = self.target[j] + change
        return self.objective.penalised[j] * (min(landing, 0) if side > 0 else max(landing, 0))

    cdef double overshoot(self, const double* step) noexcept nogil:
        """About the decrement of the part of a step from the target that leaves its orthant."""
        cdef Py_ssize_t j
        cdef double beyond, total = 0
        for j in range(self.size):
            beyond = self.beyond_orthant(j, step[j])
            total += self.diagonal[j] * beyond * beyond
        return total

    cdef double advance(self, const double* step) except? -1 nogil:
        """Move the target as far along a step as lowers the model. Returns twice the gain."""
        cdef Py_ssize_t j
        cdef double gain, length = 1
        while length > 1e-12:
            for j in range(self.size):
                self.direction[j] = (-self.target[j] if self.beyond_orthant(j, length * step[j])
                                     else length * step[j])
            self.objective.multiply(self.direction, self.product)
            gain = (2 * kernels.dot(self.direction, self.descent, self.size)
                    - kernels.dot(self.direction, self.product, self.size))
            if gain > 0:
                kernels.add_multiple(self.target, 1, self.direction, self.size)
                kernels.add_multiple(self.slope, 1, self.product, self.size)
                self.caution = min(max(self.caution * (0.5 if length == 1 else 4), 1e-6), 100)
                return gain
            length *= 0.3
        return 0

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef Py_ssize_t j, _round
        self.unit = 3 / max(at.objective, 1e-300)
        if self.means != NULL and self.objective.kind == DIAGONAL_HESSIAN:
            self.centre_diagonal()
        cdef double first = self.find_descent(at.coef, at.gradient), current = first, gain
        if not self.objective.l1:
            self.decrement = self.solve(first, 0, step)
            # After a short step the old diagonal will do, and the sweep is cheaper without it.
            self.objective.kind = (NO_HESSIAN if self.unit * self.decrement < 0.15
                                   else DIAGONAL_HESSIAN)
            return 0
        copy(self.target, at.coef, self.size)
        copy(self.slope, at.gradient, self.size)
        self.decrement = 0
        for _round in range(MOST_ORTHANTS):
            # The Hessian may be singular, so add a share of its diagonal that fades near the end.
            self.solve(current, self.caution * min(sqrt(self.unit * current), 1), step)
            gain = self.advance(step)
            self.decrement += gain
            current = self.find_descent(self.target, self.slope)
            if current <= 0.05 * first and gain < 0.1 * self.decrement or not gain > 0 or (
                    self.unit * self.decrement > 0.3 or self.unit * gain < 1e-16):
                break
        for j in range(self.size):
            step[j] = self.target[j] - at.coef[j]
        return 0
