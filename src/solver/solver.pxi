# Python's handle on the loop: sets it up, runs it without the GIL, and holds the result.

STATUS_NAMES = (None, "converged", "nonfinite", "ill-conditioned", "unvetted", "diverging",
                "exhausted", "stuck")

cdef double MOST_INFLATION = 1e7  # of a variance by collinearity, before Cholesky loses 1e-8 of it


@cython.final
cdef class Solver(Loop):
    """One run of the IRLS loop. The stub describes the arguments."""

    cdef Arena arena
    cdef Rows rows
    cdef readonly Frame frame
    cdef bint vetted
    cdef Status outcome

    def __init__(self, Rows rows not None, Frame frame not None, start=None, double l1=0,
                 double l2=0, double firth=0, Py_ssize_t max_iter=100, int threads=0, tick=None, *,
                 absent=None, constraints=None, hint=None, callback=None, bint covariance=True,
                 bint careful=False, bint suspicious=True, bint vetted=False,
                 bint matrix_free=False, double floor=0, double most_sweeps=INFINITY):
        cdef Sweeper sweeper
        if callback is None:
            sweeper = Sweeper.__new__(Sweeper)
        else:
            sweeper = RemoteSweeper.__new__(RemoteSweeper)
            (<RemoteSweeper>sweeper).callback = callback
        sweeper.prepare(&rows.data, LIKELIHOOD, threads)
        sweeper.tick = tick
        sweeper.job.coordinates = frame.coordinates
        sweeper.job.request.floor = floor
        self.rows, self.frame, self.vetted = rows, frame, vetted
        self.arena = Arena.__new__(Arena)

        cdef Objective objective = Objective.__new__(Objective)
        self.objective = objective
        objective.sweeper = sweeper
        objective.l1, objective.l2, objective.firth = l1, l2, firth
        objective.total_weight = frame.total_weight
        objective.allocate(self.arena, DIAGONAL_HESSIAN if matrix_free else FULL_HESSIAN)
        self.size = objective.size
        if absent is not None:
            for j in np.flatnonzero(np.reshape(absent, self.size)):
                objective.absent[<Py_ssize_t>j] = True
        self.choose_rule(matrix_free, constraints)

        careful = careful or matrix_free or callback is not None
        self.max_iter, self.most_sweeps = max_iter, most_sweeps
        self.needs_hessian = covariance and not l1 and not l2
        self.suspicious = suspicious and not (l1 or l2 or firth)
        self.tolerance = 2e-7 if frame.n_rows < 20_000 else 2e-6
        self.planner = make_planner(&sweeper.job, frame)
        self.always_newton = careful or self.planner.hessian_cost + self.planner.factor_cost < 5e4
        self.warm = start is not None or careful
        self.start = self.arena.take(self.size)
        if start is not None:
            copy(self.start, doubles_in(start, self.size), self.size)
        elif rows.intercept:
            self.start_at_base_rates()
        # A guess must cost less than its sweep, and leave iterations for the steps that follow.
        if matrix_free and not l1 and self.planner.gradient_cost > 4 * MEMORY * self.size:
            (<RidgeRule>self.rule).allow_guesses(self.arena, min(max_iter - 50, 50))
        if hint is not None and matrix_free:
            (<ConjugateGradientRule>self.rule).conditioner.correlate(self.arena, hint)
        elif hint is not None and not self.always_newton:
            self.adopt_hint(hint)

    cdef int choose_rule(self, bint matrix_free, constraints) except -1:
        if matrix_free and self.objective.l1:
            self.rule = OrthantRule.__new__(OrthantRule)
        elif matrix_free:
            self.rule = RidgeRule.__new__(RidgeRule)
        elif self.objective.l1:
            self.rule = LassoRule.__new__(LassoRule)
        else:
            self.rule = NewtonRule.__new__(NewtonRule)
        self.rule.objective, self.rule.size = self.objective, self.size
        self.rule.allocate(self.arena)
        if constraints is not None:
            (<NewtonRule?>self.rule).constrain(
                self.arena, doubles_in(constraints, len(constraints) * self.size), len(constraints))
        self.line = LineSearch.__new__(LineSearch)
        return self.line.allocate(self.arena, self.rule)

    cdef void start_at_base_rates(self) noexcept:
        cdef const double* by_class = self.frame.by_class
        cdef double* intercept = self.start + self.rows.data.x.n_scattered
        cdef Py_ssize_t c, last = self.rows.n_classes - 1
        if last == 0:
            intercept[0] = log(by_class[1]) - log(by_class[0]) - self.frame.mean_offset
        for c in range(last):
            intercept[c * self.objective.width] = log(by_class[c]) - log(by_class[last])

    cdef int adopt_hint(self, const double[:, ::1] hint) except -1:
        cdef Py_ssize_t i
        if not hint.shape[0] == hint.shape[1] == self.size:
            raise ValueError("the hint has the wrong shape")
        for i in range(self.size):
            copy(self.objective.sums + i * self.objective.stride, &hint[i, 0], self.size)
            self.objective.extents[i % self.objective.width] = 1
        if self.rule.adopt(self.objective.sums):
            self.sample, self.age, self.rate = 1, 2, 0.03
        return 0

    def run(self):
        """Returns "converged", or the reason why not."""
        try:
            with nogil:
                self.outcome = self.minimise()
                if self.outcome == CONVERGED and self.needs_hessian:
                    self.outcome = self.inspect_information()
        finally:
            self.objective.sweeper.memory = Buffer.__new__(Buffer)
            self.objective.sweeper.tick = None
        return STATUS_NAMES[self.outcome]

    cdef Cholesky* information(self) noexcept nogil:
        if self.objective.firth:
            return &self.objective.information
        return &(<NewtonRule>self.rule).factor

    cdef Status inspect_information(self) noexcept nogil:
        """Invert the information's factor, and tell whether it needs a closer look.

        It does if collinearity inflates a variance too much, or if what a column adds to the
        earlier ones comes near the rounding of their uncentred values.
        """
        cdef Cholesky* factor = self.information()
        cdef const Predictors* x = &self.rows.data.x
        cdef Py_ssize_t i, j, size = self.size, first_dense = self.objective.width - x.n_dense
        cdef double* rounding = self.line.step
        cdef double norm, ones = 0
        cdef const double* row
        invert(factor)
        clear(rounding, size)
        for i in range(size):
            if self.objective.absent[i]:
                continue
            row = factor.lower + i * factor.stride
            norm = sqrt(kernels.dot(row, row, i + 1))
            row = factor.upper + i * factor.stride
            if not norm * norm * kernels.dot(row + i, row + i, size - i) <= MOST_INFLATION:
                return ILL_CONDITIONED
            j = i % self.objective.width - first_dense
            if j >= 0 and not self.vetted:
                norm = column_precision(x, j) * (
                    norm + ones * fabs(self.frame.coordinates.centre[j]))
                for j in range(i, size):
                    rounding[j] += norm * fabs(row[j])
            elif not self.objective.penalised[i]:
                ones = norm
        for j in range(size):
            if 16 * rounding[j] > 0.1:
                return UNVETTED
        return CONVERGED

    @property
    def coef(self):
        """The optimum, or else the last point reached."""
        return copy_of(self.line.trial.coef if self.outcome == CONVERGED
                       else self.line.current.coef, self.size)

    @property
    def params(self):
        """`coef` in the user's coordinates."""
        return self.frame.to_user(self.coef)

    @property
    def absent(self):
        return np.array([self.objective.absent[j] for j in range(self.size)], bool)

    @property
    def loss(self):
        """At the optimum."""
        return self.line.current.loss + kernels.dot(self.line.current.score, self.line.trial.step,
                                                    self.size)

    @property
    def value(self):
        """The objective, which the last step changes only in the second order."""
        return self.line.current.objective

    @property
    def last_sweep(self):
        """The coefficients, loss, its gradient and the objective's at the last point evaluated."""
        cdef const Point* point = &self.line.current
        return (copy_of(point.coef, self.size), point.loss, copy_of(point.score, self.size),
                copy_of(point.gradient, self.size))

    @property
    def extents(self):
        return copy_of(self.objective.extents, self.objective.width)

    @property
    def most_bend(self):
        return self.objective.bend

    @property
    def sweeps(self):
        return self.objective.sweeps

    cdef square(self, const double* matrix):
        cdef Py_ssize_t stride = self.objective.stride
        return copy_of(matrix, self.size * stride).reshape(self.size, stride)[:, :self.size]

    @property
    def root(self):
        """Upper triangular, with root @ root.T the inverse of the information."""
        return self.square(self.information().upper) if self.needs_hessian else None

    @property
    def hint(self):
        """The last model of the Hessian, to steer a nearby problem by. None if there is none."""
        if isinstance(self.rule, LassoRule):
            return self.square((<LassoRule>self.rule).model).copy()
        if isinstance(self.rule, NewtonRule):
            return multiply_out(&(<NewtonRule>self.rule).factor)
        return None


cdef multiply_out(const Cholesky* factor):
    """lower lower', without waking BLAS's threads."""
    cdef double[:, ::1] out = np.empty((factor.size, factor.size))
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(factor.size):
            for j in range(i + 1):
                out[i, j] = kernels.dot(factor.lower + i * factor.stride,
                                        factor.lower + j * factor.stride, j + 1)
                out[j, i] = out[i, j]
    return out.base
