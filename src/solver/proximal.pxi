# The step rule for an L1 penalty, when the Hessian fits in memory.

cdef inline double soft_threshold(double value, double threshold) noexcept nogil:
    return value - threshold if value > threshold else min(value + threshold, 0)


@cython.final
cdef class ProximalNewton(StepRule):
    """Minimises the quadratic model plus the L1 term (Lee, Sun and Saunders 2014).

    Coordinate descent finds which coefficients are zero. It crawls on correlated columns, so
    between rounds of it the others are solved for together.
    """

    cdef Py_ssize_t stride
    cdef double* model    # the whole symmetric matrix, kept up to date by BFGS
    cdef double* target   # the coefficients that the step leads to
    cdef double* slope    # the model's gradient there
    cdef double* scratch
    cdef Py_ssize_t* active
    cdef double* submatrix
    cdef Cholesky factor  # of the active coefficients' part of the model
    cdef double* cosines
    cdef bint signs_changed  # in the last pass of coordinate descent

    cdef int allocate(self, Arena arena) except -1:
        self.stride = self.objective.stride
        self.model = arena.take(self.size * self.stride)
        self.submatrix = arena.take(self.size * self.stride)
        self.factor = new_cholesky(arena, self.size, False, self.objective.sweeper.threads)
        self.target = arena.take(self.size)
        self.slope = arena.take(self.size)
        self.scratch = arena.take(self.size)
        self.cosines = arena.take(self.size)
        self.active = <Py_ssize_t*>arena.take(self.size)
        return 0

    cdef bint adopt(self, double* hessian) except -1 nogil:
        cdef Py_ssize_t i, j, stride = self.stride
        cdef bint sound = True
        for i in range(self.size):
            for j in range(i):
                self.model[i * stride + j] = self.model[j * stride + i] = hessian[i * stride + j]
            self.model[i * stride + i] = hessian[i * stride + i]
            if not hessian[i * stride + i] > 0 and not self.objective.fixed_at_zero[i]:
                sound &= self.objective.extents[i] == 0
        return sound

    cdef void learn(self, const Point* before, const Point* after) noexcept nogil:
        cdef double* change = self.scratch
        cdef double* expected = self.slope
        cdef Py_ssize_t j, size = self.size
        for j in range(size):
            change[j] = after.gradient[j] - before.gradient[j]
            expected[j] = kernels.dot(self.model + j * self.stride, after.step, size)
        cdef double found = kernels.dot(change, after.step, size)
        cdef double modelled = kernels.dot(expected, after.step, size)
        if not (found > 1e-3 * modelled > 1e-280):
            return
        for j in range(size):
            kernels.add_multiple(self.model + j * self.stride, change[j] / found, change, size)
            kernels.add_multiple(self.model + j * self.stride, -expected[j] / modelled, expected,
                                 size)

    cdef inline void shift(self, Py_ssize_t j, double value) noexcept nogil:
        kernels.add_multiple(self.slope, value - self.target[j], self.model + j * self.stride,
                             self.size)
        self.target[j] = value

    cdef double descend(self) noexcept nogil:
        """One pass of coordinate descent. Returns about twice what it gained."""
        cdef Py_ssize_t j
        cdef double curvature, value, gain = 0
        self.signs_changed = False
        for j in range(self.size):
            curvature = self.model[j * (self.stride + 1)]
            if self.objective.fixed_at_zero[j]:
                continue
            if curvature > 0:
                value = soft_threshold(self.target[j] - self.slope[j] / curvature,
                                       self.objective.l1[j] / curvature)
            else:  # no row that counts is left in this column
                value = 0 if self.objective.l1[j] else self.target[j]
            if value != self.target[j]:
                gain += curvature * (value - self.target[j]) * (value - self.target[j])
                self.signs_changed |= not value * self.target[j] > 0
                self.shift(j, value)
        return gain

    cdef Py_ssize_t list_active(self) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(self.size):
            if not self.objective.fixed_at_zero[j] and (
                    self.target[j] or not self.objective.l1[j]):
                self.active[count] = j
                count += 1
        return count

    cdef int factorise_active(self, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t a, b
        cdef const double* row
        cdef double shift = 4e-15
        self.factor.size, self.factor.stride = count, matrix_stride(count)
        for a in range(count):
            row = self.model + self.active[a] * self.stride
            for b in range(a + 1):
                self.submatrix[a * self.factor.stride + b] = row[self.active[b]]
        # The least trace of ridge that gives the model a minimum where columns are collinear.
        while shift < 1e-8:
            for a in range(count):
                self.submatrix[a * (self.factor.stride + 1)] *= 1 + shift
            if decompose(&self.factor, self.submatrix, NULL, shift / 4) == 0:
                break
            shift *= 100

    cdef void deactivate(self, Py_ssize_t gone) noexcept nogil:
        """Leave a column out of the factor, by rotating it into the later ones."""
        cdef double* reciprocal = self.factor.reciprocal
        cdef double* cosines = self.cosines
        cdef double* sines = self.scratch
        cdef double* row
        cdef double spill, entry
        cdef Py_ssize_t a, b
        reciprocal[gone] = 0
        for a in range(gone + 1, self.factor.size):
            cosines[a], sines[a] = 1, 0
            if reciprocal[a] == 0:
                continue
            row = self.factor.lower + a * self.factor.stride
            spill, row[gone] = row[gone], 0
            for b in range(gone + 1, a):
                entry = row[b]
                row[b] = cosines[b] * entry + sines[b] * spill
                spill = cosines[b] * spill - sines[b] * entry
            entry = sqrt(row[a] * row[a] + spill * spill)
            cosines[a], sines[a] = row[a] / entry, spill / entry
            row[a], reciprocal[a] = entry, 1 / entry

    cdef Py_ssize_t approach_minimum(self) noexcept nogil:
        """Go towards the minimum with the present signs.

        Returns the place among the active of a coefficient that reached 0 on the way, or -1.
        """
        cdef Py_ssize_t a, j, count = self.factor.size, blocking = -1
        cdef double* pull = self.scratch
        cdef double reach = 1
        for a in range(count):
            j = self.active[a]
            pull[a] = -self.slope[j] - self.objective.l1[j] * (
                1 if self.target[j] > 0 else -1)
        substitute(&self.factor, pull)
        for a in range(count):
            j = self.active[a]
            if self.objective.l1[j] and pull[a] and -reach * pull[a] / self.target[j] > 1:
                reach = -self.target[j] / pull[a]
                blocking = a
        for a in range(count):
            j = self.active[a]
            if pull[a]:
                self.shift(j, 0 if a == blocking else self.target[j] + reach * pull[a])
        return blocking

    cdef int solve_active(self, Py_ssize_t count) except -1 nogil:
        """Minimise over the active coefficients, less those that reach 0."""
        cdef Py_ssize_t blocking
        self.factorise_active(count)
        self.objective.sweeper.spend(<double>count * count * count / 20)
        while True:
            blocking = self.approach_minimum()
            if blocking < 0:
                return 0
            self.deactivate(blocking)
            self.objective.sweeper.spend(2.0 * count * self.size)

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef Py_ssize_t j, count, passes, rounds, size = self.size
        cdef double gain, negligible, total = 0
        copy(self.target, at.coef, size)
        copy(self.slope, at.gradient, size)
        for rounds in range(50):
            gain = self.descend()
            total += gain
            # Far from the optimum the model is rough, and deserves no exact minimum.
            negligible = total * min(max(1e-2 * total / at.objective, 1e-10), 1e-3)
            if rounds and (gain <= negligible or not self.signs_changed):
                break
            # While signs change, descend for up to about as long as a factorisation takes.
            count = self.list_active()
            passes = 0
            while self.signs_changed and passes < 2 + count * count // (12 * size + 1):
                total += self.descend()
                passes += 1
                count = self.list_active()
            self.solve_active(count)
        self.decrement = 0
        for j in range(size):
            step[j] = self.target[j] - at.coef[j]
            self.decrement += step[j] * (self.slope[j] - at.gradient[j])
        self.decrement = fabs(self.decrement)
        return 0
