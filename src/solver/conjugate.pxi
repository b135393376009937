# Step rules for penalised problems whose Hessian costs too much: their base, and the ridge's.

cdef double HIDDEN_DISTANCE = 1e-4  # the most that the last step may leave in a flat direction
cdef double LEAST_GUESS = 5e-7      # a shorter step could be the last, so it is solved for


cdef class ConjugateGradientRule(StepRule):
    """Newton's step by conjugate gradients, each of which costs one sweep."""

    cdef Preconditioner preconditioner
    cdef double* descent
    cdef double* residual
    cdef double* direction
    cdef double* product
    cdef double* damping  # added to the Hessian's diagonal; or NULL
    cdef double flattest  # a guess at the least eigenvalue, once the diagonal is scaled to 1
    cdef double unit      # takes a decrement to a squared distance

    cdef int allocate(self, Arena arena) except -1:
        self.preconditioner = Preconditioner.__new__(Preconditioner)
        self.preconditioner.allocate(arena, self.objective)
        self.descent = arena.take(self.size)
        self.residual = arena.take(self.size)
        self.direction = arena.take(self.size)
        self.product = arena.take(self.size)
        return 0

    cdef bint adopt(self, double* hessian) except -1 nogil:
        if self.objective.kind == DIAGONAL_HESSIAN:
            self.preconditioner.adopt(hessian)
        return True

    cdef double find_descent(self, const double* coef, const double* gradient) noexcept nogil:
        """Set the steepest descent and the first direction, and return their product."""
        cdef const double* diagonal = self.preconditioner.diagonal
        cdef Py_ssize_t j
        cdef double l1, l2, descent, curvature, ridge = 0, trace = 0
        cdef bint moves
        for j in range(self.size):
            l1 = self.objective.l1[j] if self.objective.l1 else 0
            l2 = self.objective.l2[j] if self.objective.l2 else 0
            if coef[j] == 0:
                descent = soft_threshold(-gradient[j], l1)
            else:
                descent = -gradient[j] - (l1 if coef[j] > 0 else -l1)
            moves = not self.objective.fixed_at_zero[j] and (
                coef[j] != 0 or descent != 0 or l1 == 0)
            curvature = diagonal[j]
            if self.damping != NULL:
                # A large coefficient may have lost its curvature. It stops at 0 in any case, so
                # it is aimed only as far again.
                if l1 and descent * coef[j] < 0 and (
                        fabs(coef[j]) * self.objective.extents[j] > 4):
                    curvature = max(curvature, -0.5 * descent / coef[j])
                self.damping[j] = curvature - diagonal[j]
            self.descent[j] = descent * moves
            self.preconditioner.scale[j] = moves / sqrt(max(curvature, 1e-200))
            ridge += moves * l2
            trace += moves * (l1 + l2 > 0) * diagonal[j]
        self.flattest = max(ridge / max(trace, 1e-300),
                            1e-3 if self.objective.l1 else 1e-8)
        copy(self.residual, self.descent, self.size)
        self.preconditioner.centre_classes(self.residual)
        return self.preconditioner.solve(self.residual, self.direction)

    cdef bint is_wasted(self, const double* step, double decrement) noexcept nogil:
        """Whether improving this step would be of no use."""
        return False

    cdef double solve(self, double first, double* step) except -1 nogil:
        """Go on from `find_descent`, which gave `first`. Returns the step's decrement."""
        cdef Py_ssize_t j, iteration, size = self.size
        cdef double curvature, length, following, gain, distance, accuracy
        cdef double current = first, decrement = 0
        cdef double* direction = self.direction
        cdef double* product = self.product
        cdef bint damped = self.damping != NULL
        clear(step, size)
        for iteration in range(1, 1001):
            if not current > 0:
                break
            self.objective.multiply(direction, product)
            for j in range(size if damped else 0):
                product[j] += self.damping[j] * direction[j]
            curvature = kernels.dot(direction, product, size)
            if not curvature > 0:
                break
            length = current / curvature
            gain = length * current
            decrement += gain
            kernels.add_multiple(step, length, direction, size)
            kernels.add_multiple(self.residual, -length, product, size)
            following = self.preconditioner.solve(self.residual, product)
            # Solve only as well as the quadratic model deserves, which is roughly in proportion
            # to the step's own size in log-odds. Both the residual and the gain must show it.
            # A step so small that it may be the last must leave nothing in a flat direction.
            distance = sqrt(self.unit * decrement)
            accuracy = min(max(distance, 1e-2), 0.3) if distance > 1e-7 and not damped else 0.2
            if following < accuracy * accuracy * first and gain * iteration < decrement and (
                    distance > 1e-6
                    or sqrt(self.unit * following) < HIDDEN_DISTANCE * self.flattest):
                break
            if iteration % 4 == 0 and self.is_wasted(step, decrement):
                break
            length = following / current
            for j in range(size):
                direction[j] = product[j] + length * direction[j]
            current = following
        return decrement

    cdef void check_progress(self, double first) noexcept nogil:
        """Keep a solve that broke down, and so went nowhere, from passing for the optimum."""
        if self.unit * self.decrement < 1e-10 and not (
                self.unit * first < 1e-14 or self.decrement > 1e-7 * first):
            self.decrement = NAN


@cython.final
cdef class NewtonCG(ConjugateGradientRule):
    """Begins with quasi-Newton guesses, which follow the curvature as it changes at every sweep.

    Conjugate gradients take over for good once those slow down, and always make the last step.
    """

    cdef LBFGSMemory memory
    cdef Py_ssize_t guesses_left
    cdef double stiffness  # the curvature along the last step, over the preconditioner's
    cdef double pace       # the decrement that the next guess must beat

    cdef int allow_guesses(self, Arena arena, Py_ssize_t count) except -1:
        self.guesses_left, self.pace = count, INFINITY
        return allocate_memory(&self.memory, arena, self.size)

    cdef void learn(self, const Point* before, const Point* after) noexcept nogil:
        if not self.is_guess:
            return
        cdef const double* change = remember_step(&self.memory, before, after)
        if change == NULL:
            self.guesses_left = 0
        else:
            self.stiffness = (self.preconditioner.solve(change, self.product)
                              / kernels.dot(change, after.step, self.size))

    cdef bint guess(self, const Point* at, double* step) noexcept nogil:
        """Set a quasi-Newton step, and return whether it is worth taking."""
        cdef Py_ssize_t j
        if self.objective.kind == DIAGONAL_HESSIAN:
            self.stiffness = 1
        self.find_descent(at.coef, at.gradient)
        first_loop(&self.memory, self.residual)
        self.preconditioner.solve(self.residual, step)
        for j in range(self.size):
            step[j] /= self.stiffness
        second_loop(&self.memory, step)
        self.decrement = kernels.dot(self.descent, step, self.size)
        if not LEAST_GUESS * LEAST_GUESS / self.unit < self.decrement < self.pace:
            return False
        self.pace = min(0.64 * self.pace, 16 * self.decrement)
        return True

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef double first
        cdef bint is_outdated  # the diagonal, without which the next sweep is cheaper
        self.unit = 3 / max(at.objective, 1e-300)
        self.is_guess = self.guesses_left > 0 and self.guess(at, step)
        if self.is_guess:
            self.guesses_left -= 1
            is_outdated = self.stiffness < 0.1
        else:
            self.guesses_left = 0
            first = self.find_descent(at.coef, at.gradient)
            self.decrement = self.solve(first, step)
            self.check_progress(first)
            is_outdated = self.unit * self.decrement >= 0.15
        self.objective.kind = DIAGONAL_HESSIAN if is_outdated else NO_HESSIAN
        return 0
