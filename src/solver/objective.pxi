# The function to be minimised, in working coordinates and scaled weights:
#
#     loss + sum_j (l1[j] |coef[j]| + l2[j] / 2 coef[j]^2) - firth / 2 log det(X'WX)
#
# Coefficients go class after class. Parameters that are not columns, such as cutpoints, come last.

cdef inline void rescale(double* vector, double factor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        vector[j] *= factor


cdef struct Point:
    double* coef
    double* step           # that led here; it directly follows coef, as a sweep wants it
    double* loss_gradient
    double* gradient       # of all of the objective but the L1 term
    double loss, objective
    double move            # the largest change in log-odds that the step made


cdef Point new_point(Arena arena, Py_ssize_t size) except *:
    cdef double* memory = arena.take(4 * size)
    return Point(memory, memory + size, memory + 2 * size, memory + 3 * size, 0, 0, 0)


@cython.final
cdef class RemoteSweeper(Sweeper):
    """Has Python sum the job, over batches or partitions. Its own rows give only the shape."""

    cdef object callback  # takes the keywords of `sweep`, and returns the Sums over all rows
    cdef object point     # the coefficients of the last likelihood, where products are taken

    cdef int run(self, double* sums) except -1 nogil:
        self.job.layout = lay_out_sums(&self.job)
        return self.call_back(sums)

    cdef int call_back(self, double* out) except -1 with gil:
        cdef const Request* request = &self.job.request
        cdef Py_ssize_t size = self.job.layout.size, scattered = self.job.data.x.n_scattered
        coef = copy_of(request.coef, size * (1 + request.has_step))
        options = {"floor": request.floor, "extents": request.extents,
                   "hessian": request.hessian == FULL_HESSIAN,
                   "diagonal": request.hessian == DIAGONAL_HESSIAN}
        if request.task == PRODUCT:
            options.update(task="product", coef=self.point, vector=coef)
        else:
            self.point, options["coef"] = coef[:size], coef.reshape(1 + request.has_step, size)
        if request.root != NULL:
            options["root"] = copy_of(request.root, (size - scattered) * size)
            options["inner"] = copy_of(request.inner, scattered * scattered)
            options["firth"] = request.firth
        cdef Sums sums = <Sums?>self.callback(**options)
        copy(out, doubles_in(sums.values, self.job.layout.length), self.job.layout.length)
        return 0


@cython.final
cdef class Objective:
    """Evaluates the objective and its derivatives, by sweeps over the rows."""

    cdef Sweeper sweeper
    cdef Py_ssize_t size, width, stride
    cdef Py_ssize_t n_equations  # blocks of `width` coefficients
    cdef Py_ssize_t intercept    # its place in each block, or -1
    cdef Hessian kind            # of Hessian that the step rule takes
    cdef double total_weight
    cdef double* l1              # NULL if there is no such term
    cdef double* l2              # likewise
    cdef double firth
    cdef uint8_t* fixed_at_zero
    cdef double* sums
    cdef double* hessian         # from the last sweep, if it made one, with the ridge added
    cdef double* extents         # the most that a unit of each coefficient adds to a log-odds
    cdef double* cache           # each row's curvature, for products with rows in memory
    cdef Cholesky information    # Firth's X'WX
    cdef double* root
    cdef double* inner
    cdef double bend             # at least the share of any curvature that Firth's term cancels
    cdef double prior_rounding   # how much of Firth's term could be rounding
    cdef bint singular           # the information had a weak pivot
    cdef double sweeps           # so far, in full passes

    cdef int allocate(self, Arena arena, Hessian kind) except -1:
        cdef Job* job = &self.sweeper.job
        cdef Py_ssize_t scattered = job.data.x.n_scattered
        self.kind = job.request.hessian = kind
        job.request.extents = True
        job.layout = lay_out_sums(job)
        self.size, self.width, self.stride = job.layout.size, job.layout.width, job.layout.stride
        self.n_equations = job.data.n_equations
        self.intercept = scattered if job.data.intercept else -1
        self.sums = arena.take(job.layout.length)
        self.extents = arena.take(self.size)
        self.fixed_at_zero = <uint8_t*>arena.take(self.size // 8)
        if kind == DIAGONAL_HESSIAN and not isinstance(self.sweeper, RemoteSweeper):
            self.cache = arena.take(job.data.x.n_rows * self.n_equations)
        if self.firth:
            self.information = new_cholesky(arena, self.size, True, self.sweeper.threads)
            self.root = arena.take((self.size - scattered) * self.size)
            self.inner = arena.take(scattered * scattered)
        return 0

    cdef inline bint is_penalised(self) noexcept nogil:
        return self.l1 != NULL or self.l2 != NULL

    cdef void spread(self, const double* by_column, double extra, double* out) noexcept nogil:
        """Give each coefficient its column's value, and `extra` to those that have no column."""
        cdef Py_ssize_t j
        for j in range(self.n_equations):
            copy(out + j * self.width, by_column, self.width)
        for j in range(self.n_equations * self.width, self.size):
            out[j] = extra

    cdef double sweep(self, Point* at, Py_ssize_t stride, bint hessian, bint has_step,
                      bint extents) except -1 nogil:
        """Sweep every stride-th block. Returns the factor that scales the sums to all rows."""
        cdef Request* request = &self.sweeper.job.request
        cdef const Layout* layout = &self.sweeper.job.layout
        cdef Py_ssize_t j
        request.task = LIKELIHOOD
        request.coef, request.has_step = at.coef, has_step
        request.stride, request.extents, request.cache = stride, extents, self.cache
        request.hessian = self.kind if hessian else NO_HESSIAN
        self.sweeper.run(self.sums)
        self.sweeps += 1.0 / stride
        cdef double scale = 1, seen = self.sums[layout.totals + WEIGHT]
        if stride > 1 and seen > 0:
            scale = self.total_weight / seen
        if extents:
            self.spread(self.sums + layout.extents, 1, self.extents)
        if request.hessian != NO_HESSIAN:
            self.hessian = self.sums + layout.hessian
            if scale != 1:
                rescale(self.hessian, scale, layout.length - layout.hessian)
            if self.kind == FULL_HESSIAN:
                mirror_blocks(self.hessian, layout)
            for j in range(self.size if self.l2 else 0):
                self.hessian[j * (self.stride + 1) if self.kind == FULL_HESSIAN else j] += (
                    self.l2[j])
        return scale

    cdef double lasso_term(self, const double* coef) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.size if self.l1 else 0):
            total += self.l1[j] * fabs(coef[j])
        return total

    cdef int evaluate(self, Point* at, Py_ssize_t stride, bint hessian, bint has_step,
                      double ceiling) except -1 nogil:
        """Fill in the point. Above the ceiling only its objective and move are wanted.

        A point that no step led to is the first on its rows, and gives their extents.
        """
        cdef const Layout* layout = &self.sweeper.job.layout
        cdef bint firth = self.firth and stride == 1
        cdef double scale = self.sweep(at, stride, hessian or firth, has_step, not has_step)
        cdef Py_ssize_t j
        at.move = self.sums[<int>MOVE]
        at.loss = scale * self.sums[layout.totals + LOSS]
        for j in range(self.size):
            at.loss_gradient[j] = scale * self.sums[layout.gradient + j]
            at.gradient[j] = self.l2[j] * at.coef[j] if self.l2 else 0
        at.objective = (at.loss + kernels.dot(at.gradient, at.coef, self.size) / 2
                        + self.lasso_term(at.coef))
        kernels.add_multiple(at.gradient, 1, at.loss_gradient, self.size)
        if firth and isfinite(at.loss):
            self.add_firth(at, ceiling)
        return 0

    cdef int add_firth(self, Point* at, double ceiling) except -1 nogil:
        """Add Jeffreys' prior (Firth 1993), and sweep again for the leverages h in its gradient.

        That sweep leaves X'W(1 + h)X as the Hessian, which steers far better than X'WX unless
        the last point showed the leverages to be slight.
        """
        cdef Request* request = &self.sweeper.job.request
        cdef Cholesky* factor = &self.information
        cdef Py_ssize_t i, j, scattered = self.sweeper.job.data.x.n_scattered
        self.singular = decompose(factor, self.hessian, self.fixed_at_zero, PIVOT_FLOOR) > 0
        if self.singular:
            at.objective = INFINITY
            return 0
        for j in range(self.size):
            if not self.fixed_at_zero[j]:
                at.objective += self.firth * log(factor.reciprocal[j])
        if at.objective > ceiling:
            return 0
        invert(factor)
        self.prior_rounding = self.firth * 2e-15 * total_inflation(factor)
        for i in range(scattered, self.size):
            for j in range(i + 1):
                self.root[(i - scattered) * self.size + j] = factor.upper[j * factor.stride + i]
        for i in range(scattered):
            for j in range(i + 1):
                self.inner[i * scattered + j] = kernels.dot(
                    factor.upper + i * factor.stride + i, factor.upper + j * factor.stride + i,
                    scattered - i)
        request.root, request.root_stride = self.root, self.size
        request.inner, request.inner_stride = self.inner, scattered
        request.firth = self.firth
        self.sweep(at, 1, not 0 < self.bend < 0.25, False, False)
        request.root = NULL
        self.bend = self.sums[self.sweeper.job.layout.bend]
        copy(at.gradient, self.sums + self.sweeper.job.layout.gradient, self.size)
        return 0

    cdef int multiply(self, const double* vector, double* out) except -1 nogil:
        """Set out to the Hessian, where it was last evaluated on all rows, times the vector."""
        cdef Request* request = &self.sweeper.job.request
        cdef Py_ssize_t j
        request.task, request.hessian, request.coef = PRODUCT, NO_HESSIAN, vector
        request.has_step = request.extents = False
        self.sweeper.run(self.sums)
        self.sweeps += 1
        cdef const double* product = self.sums + self.sweeper.job.layout.gradient
        for j in range(self.size):
            out[j] = product[j] + (self.l2[j] * vector[j] if self.l2 else 0)
        return 0
