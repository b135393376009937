# The step rule for penalised problems too wide for a Hessian.

@cython.final
cdef class ConjugateGradientRule(StepRule):
    """Newton's step by conjugate gradients, each of which costs one sweep.

    With an L1 term the objective is smooth within an orthant. The step is taken in the one that
    the gradient leads into, and a coefficient that would leave it stops at zero.
    """

    cdef double* diagonal
    cdef double* conditioner  # the inverse of the diagonal where a coefficient may move, else 0
    cdef double* descent
    cdef double* residual
    cdef double* direction
    cdef double* product

    cdef int allocate(self, Arena arena) except -1:
        self.diagonal = arena.take(self.size)
        self.conditioner = arena.take(self.size)
        self.descent = arena.take(self.size)
        self.residual = arena.take(self.size)
        self.direction = arena.take(self.size)
        self.product = arena.take(self.size)
        return 0

    cdef bint adopt(self, double* hessian) noexcept nogil:
        copy(self.diagonal, hessian, self.size)
        return True

    cdef double find_descent(self, const Point* at) noexcept nogil:
        """Set the steepest descent and the conditioner. Returns the descent's squared size."""
        cdef Py_ssize_t j
        cdef double l1, descent, size = 0
        cdef bint moves
        for j in range(self.size):
            l1 = self.objective.l1 * self.objective.penalised[j]
            if at.coef[j] == 0:
                descent = soft_threshold(-at.gradient[j], l1)
            else:
                descent = -at.gradient[j] - (l1 if at.coef[j] > 0 else -l1)
            moves = not self.objective.absent[j] and (at.coef[j] != 0 or descent != 0 or l1 == 0)
            self.descent[j] = descent * moves
            self.conditioner[j] = moves / max(self.diagonal[j], 1e-200)
            size += self.descent[j] * self.descent[j] * self.conditioner[j]
        return size

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef Py_ssize_t j, iteration, size = self.size
        cdef double curvature, length, following, gain, current = self.find_descent(at)
        cdef double first = current
        cdef double distance = sqrt(3 * current / max(at.objective, 1e-300))
        # A lasso's Hessian may be singular, so add a share of its diagonal that fades near the end.
        cdef double damping = min(0.1 * distance, 0.1) if self.objective.l1 else 0
        self.decrement = 0
        clear(step, size)
        copy(self.residual, self.descent, size)
        for j in range(size):
            self.direction[j] = self.conditioner[j] * self.descent[j]
        for iteration in range(1, 1001):
            if not current > 0:
                break
            self.objective.multiply(self.direction, self.product)
            for j in range(size if damping else 0):
                self.product[j] += damping * self.diagonal[j] * self.direction[j]
            curvature = kernels.dot(self.direction, self.product, size)
            if not curvature > 0:
                break
            length = current / curvature
            gain = length * current
            self.decrement += gain
            following = 0
            for j in range(size):
                step[j] += length * self.direction[j]
                self.residual[j] -= length * self.product[j]
                following += self.residual[j] * self.residual[j] * self.conditioner[j]
            # Solve only as well as the quadratic model deserves, which is roughly in proportion
            # to the step's own size in log-odds. Both the residual and the gain must show it.
            distance = sqrt(3 * self.decrement / max(at.objective, 1e-300))
            distance = min(max(distance, 1e-2), 0.3)
            if following < distance * distance * first and gain * iteration < self.decrement:
                break
            for j in range(size):
                self.direction[j] = (self.conditioner[j] * self.residual[j]
                                     + following / current * self.direction[j])
            current = following
        return 0

    cdef void confine(self, const Point* origin, Point* trial) noexcept nogil:
        cdef Py_ssize_t j
        cdef double side
        for j in range(self.size if self.objective.l1 else 0):
            side = origin.coef[j] if origin.coef[j] else self.descent[j]
            if self.objective.penalised[j] and (trial.coef[j] > 0) != (side > 0):
                trial.coef[j] = 0
                trial.step[j] = -origin.coef[j]
