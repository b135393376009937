# A cheap stand-in for the inverse of a Hessian that is never formed. It affects only the speed.

@cython.final
cdef class Preconditioner:
    """The Hessian's diagonal, with what can be learnt cheaply of how the columns overlap.

    Two kinds of change alter only the penalty, so a ridge's optimum has no part in them, and steps
    are kept clear of them: adding one vector to every class of a multinomial, and moving a
    constant from the intercept to every level of a factor.
    """

    cdef Objective objective
    cdef Py_ssize_t size, width, intercept  # the last is its place in each class, or -1
    cdef double* diagonal
    cdef double* scale          # 1 / sqrt(diagonal) where a coefficient may move, else 0
    cdef double* means          # of the columns under the curvature; 0 where they are not centred
    cdef double* class_mean     # room for it in a multinomial ridge; or NULL
    cdef Py_ssize_t* factors    # the first column of each, and one past its last
    cdef Py_ssize_t n_factors
    cdef Cholesky correlations  # of size 0 if there are none

    cdef int allocate(self, Arena arena, Objective objective) except -1:
        cdef const Data* data = objective.sweeper.job.data
        self.objective, self.size, self.width = objective, objective.size, objective.width
        self.intercept = objective.intercept
        self.diagonal = arena.take(self.size)
        self.scale = arena.take(self.size)
        self.means = arena.take(self.size)
        self.factors = <Py_ssize_t*>arena.take(data.x.n_scattered)
        if self.size > self.width and not objective.l1:
            self.class_mean = arena.take(self.width)
        return 0

    cdef int correlate(self, Arena arena, const double[:, ::1] correlations) except -1:
        cdef Py_ssize_t i, width = self.width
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

    cdef void adopt(self, const double* moments) noexcept nogil:
        """Take the sums of a DIAGONAL_HESSIAN."""
        cdef Py_ssize_t first
        copy(self.diagonal, moments, self.size)
        if self.intercept < 0 or self.correlations.size:
            return
        for first from 0 <= first < self.size by self.width:
            if not self.objective.fixed_at_zero[first + self.intercept]:
                self.centre_columns(first, moments + self.size + first)

    cdef void centre_columns(self, Py_ssize_t first, const double* sums) noexcept nogil:
        """Treat one class's columns as centred, which frees them from its intercept."""
        cdef double* diagonal = self.diagonal + first
        cdef double* means = self.means + first
        cdef double total = max(diagonal[self.intercept], 1e-200)
        cdef Py_ssize_t j, f = 0
        for j in range(self.width):
            means[j] = sums[j] / total
        means[self.intercept] = 0
        if first == 0 and not self.objective.l1:
            self.find_factors(total)
        for j in range(self.width):
            f += f < self.n_factors and j == self.factors[2 * f + 1]
            if f == self.n_factors or j < self.factors[2 * f]:  # a factor is centred as a whole
                diagonal[j] = max(diagonal[j] - sums[j] * means[j], 1e-8 * diagonal[j])

    cdef void find_factors(self, double total) noexcept nogil:
        """Note the runs of columns of 0 and 1 whose means add to 1. A false one does no harm."""
        cdef Py_ssize_t j, first = 0
        cdef double share = 0
        self.n_factors = 0
        for j in range(self.intercept):
            if not (fabs(self.diagonal[j] - self.objective.l2[j] - total * self.means[j])
                    <= 1e-9 * self.diagonal[j]):
                first, share = j + 1, 0
                continue
            share += self.means[j]
            while share > 1 + 1e-9 and first < j:
                share -= self.means[first]
                first += 1
            if share > 1 - 1e-9:
                if first < j:
                    self.factors[2 * self.n_factors] = first
                    self.factors[2 * self.n_factors + 1] = j + 1
                    self.n_factors += 1
                first, share = j + 1, 0

    cdef void centre_classes(self, double* vector) noexcept nogil:
        if self.class_mean == NULL:
            return
        cdef Py_ssize_t c, width = self.width, classes = self.size // width
        clear(self.class_mean, width)
        for c in range(classes):
            kernels.add_multiple(self.class_mean, 1.0 / classes, vector + c * width, width)
        for c in range(classes):
            kernels.add_multiple(vector + c * width, -1, self.class_mean, width)

    cdef void solve_factor(self, Py_ssize_t first, Py_ssize_t last, const double* residual,
                           double pull, double* out) noexcept nogil:
        """Solve exactly for contrasts between levels. `pull` is the intercept's residual."""
        cdef double mean = 0, trace = 0, drift = 0, give = 1e-300
        cdef Py_ssize_t j
        for j in range(first, last):
            out[j] = residual[j] - self.means[j] * pull
            mean += out[j]
            trace += self.diagonal[j]
        for j in range(first, last):
            out[j] = self.scale[j] * (out[j] - mean / (last - first)) * self.scale[j]
            drift += out[j]
            give += self.scale[j] * self.means[j] * self.scale[j]
        for j in range(first, last):
            out[j] += mean / trace - self.scale[j] * self.means[j] * self.scale[j] / give * drift

    cdef void solve_class(self, Py_ssize_t first, const double* residual,
                          double* out) noexcept nogil:
        cdef const double* scale = self.scale
        cdef const double* means = self.means
        cdef Py_ssize_t j, last = first + self.width
        if self.correlations.size:
            for j in range(first, last):
                out[j] = scale[j] * residual[j]
            substitute(&self.correlations, out + first)
            for j in range(first, last):
                out[j] *= scale[j]
            return
        cdef double pull = residual[first + self.intercept] if self.intercept >= 0 else 0
        for j in range(first, last):
            out[j] = scale[j] * (residual[j] - means[j] * pull) * scale[j]
        for j in range(self.n_factors):
            self.solve_factor(first + self.factors[2 * j], first + self.factors[2 * j + 1],
                              residual, pull, out)
        if self.intercept >= 0:
            out[first + self.intercept] -= kernels.dot(means + first, out + first, self.width)

    cdef double solve(self, const double* residual, double* out) noexcept nogil:
        """Set out to a rough solution for the residual. Returns their product."""
        cdef Py_ssize_t first
        for first from 0 <= first < self.size by self.width:
            self.solve_class(first, residual, out)
        self.centre_classes(out)
        return kernels.dot(out, residual, self.size)
