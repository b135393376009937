# Python's handle on a Workspace.

STATUS_NAMES = (None, "converged", "nonfinite", "ill-conditioned", "unvetted", "diverging",
                "exhausted", "stuck")


cdef inline bint is_present(penalty) except -1:
    return penalty.any() if cnp.PyArray_Check(penalty) else penalty


@cython.final
cdef class Solver(Workspace):
    """The IRLS loop on some rows. The stub describes the arguments."""

    cdef Rows rows
    cdef readonly Frame frame
    cdef Status status

    def __init__(self, Rows rows not None, Frame frame not None, start=None, l1=0.0, l2=0.0,
                 double firth=0, Py_ssize_t max_iter=100, int threads=0, tick=None, *,
                 fixed_at_zero=None, constraints=None, hessian=None, callback=None,
                 double tolerance=0, bint covariance=True, bint exact_newton=False,
                 bint detect_divergence=True, bint vetted=False, bint matrix_free=False,
                 double curvature_floor=0, double max_sweeps=INFINITY):
        cdef Sweeper sweeper
        if callback is None:
            sweeper = Sweeper.__new__(Sweeper)
        else:
            sweeper = RemoteSweeper.__new__(RemoteSweeper)
            (<RemoteSweeper>sweeper).callback = callback
        sweeper.prepare(&rows.data, LIKELIHOOD, threads)
        sweeper.tick = tick
        sweeper.job.coordinates = frame.coordinates
        sweeper.job.request.floor = curvature_floor
        self.rows, self.frame = rows, frame
        self.allocate(sweeper, Controls(
            firth=firth, tolerance=tolerance, max_sweeps=max_sweeps, max_iter=max_iter,
            covariance=covariance, exact_newton=exact_newton or callback is not None,
            detect_divergence=detect_divergence, vetted=vetted, matrix_free=matrix_free,
        ), is_present(l1), is_present(l2))
        cdef Py_ssize_t n_totals = len(frame.totals)
        copy(self.totals, doubles_in(frame.totals, n_totals), n_totals)
        self.fill_penalty(self.objective.l1, l1)
        self.fill_penalty(self.objective.l2, l2)
        if fixed_at_zero is not None:
            for j in np.flatnonzero(np.reshape(fixed_at_zero, self.size)):
                self.objective.fixed_at_zero[<Py_ssize_t>j] = True
        if constraints is not None:
            (<Newton?>self.rule).constrain(
                self.arena, doubles_in(constraints, len(constraints) * self.size), len(constraints))
        self.restart(self.optional_vector(start))
        # A guess must cost less than its sweep, and leave iterations for the steps that follow.
        if isinstance(self.rule, NewtonCG) and self.planner.sweep_cost > 64 * self.size:
            (<NewtonCG>self.rule).allow_guesses(self.arena, min(max_iter - 50, 50))
        if hessian is not None and matrix_free:
            (<ConjugateGradientRule>self.rule).preconditioner.correlate(self.arena, hessian)
        elif hessian is not None and not self.planner.exact_newton:
            self.adopt_hessian(hessian)

    cdef const double* optional_vector(self, array) except? NULL:
        if array is None:
            return NULL
        return doubles_in(array, self.size)

    cdef int fill_penalty(self, double* out, penalty) except -1:
        """Copy a vector, or give a number to every coefficient of a column but the intercept."""
        cdef Py_ssize_t j
        cdef double strength
        if out != NULL and cnp.PyArray_Check(penalty):
            copy(out, doubles_in(penalty, self.size), self.size)
        elif out != NULL:
            strength = penalty
            for j in range(self.objective.width):
                self.line.step[j] = strength * (j != self.objective.intercept)
            self.objective.spread(self.line.step, 0, out)
        return 0

    cdef int adopt_hessian(self, const double[:, ::1] hessian) except -1:
        cdef Py_ssize_t i
        if not hessian.shape[0] == hessian.shape[1] == self.size:
            raise ValueError("the Hessian has the wrong shape")
        for i in range(self.size):
            copy(self.objective.sums + i * self.objective.stride, &hessian[i, 0], self.size)
            self.objective.extents[i] = 1
        if self.rule.adopt(self.objective.sums):
            self.planner.note_nearby_model()
        return 0

    def turn_to(self, Rows rows not None, start=None):
        """Prepare to run on other rows in memory, which have the same columns and family."""
        cdef const Data* data = &rows.data
        if not (data.x.n_dense == self.data.x.n_dense and data.intercept == self.data.intercept
                and data.x.n_scattered == self.data.x.n_scattered
                and data.family == self.data.family and data.n_classes == self.data.n_classes
                and data.n_equations == self.data.n_equations):
            raise ValueError("the rows have other columns or classes than the solver's")
        self.reset(data, self.optional_vector(start), False)
        totals = copy_of(self.totals, len(self.frame.totals))
        self.rows, self.frame = rows, Frame(rows, totals, self.frame.centre, self.frame.basis)

    def run(self):
        """Returns "converged", or the reason why not."""
        try:
            with nogil:
                self.status = self.solve()
        finally:
            self.objective.sweeper.memory = Buffer.__new__(Buffer)
            self.objective.sweeper.tick = None
        return STATUS_NAMES[self.status]

    @property
    def coef(self):
        """The optimum, or else the last point reached."""
        return copy_of(self.optimum() if self.status == CONVERGED else self.line.current.coef,
                       self.size)

    @property
    def params(self):
        """`coef` in the user's coordinates."""
        return self.frame.to_user(self.coef)

    @property
    def fixed_at_zero(self):
        cdef cnp.ndarray mask = new_vector(self.size, cnp.NPY_BOOL)
        memcpy(cnp.PyArray_DATA(mask), self.objective.fixed_at_zero, self.size)
        return mask

    @property
    def loss(self):
        """At the optimum."""
        return self.optimal_loss()

    @property
    def objective_value(self):
        """The last step changes this only in the second order."""
        return self.line.current.objective

    @property
    def last_sweep(self):
        """The coefficients, loss, its gradient and the objective's at the last point evaluated."""
        cdef const Point* point = &self.line.current
        return (copy_of(point.coef, self.size), point.loss,
                copy_of(point.loss_gradient, self.size), copy_of(point.gradient, self.size))

    @property
    def extents(self):
        return copy_of(self.objective.extents, self.size)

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
    def covariance_factor(self):
        """Upper triangular; times its transpose, it is the inverse of the information."""
        return self.square(self.information().upper) if self.planner.needs_hessian else None

    @property
    def hessian(self):
        """The last model of the Hessian, to steer a nearby problem by. None if there is none."""
        if isinstance(self.rule, ProximalNewton):
            return self.square((<ProximalNewton>self.rule).model).copy()
        if not isinstance(self.rule, Newton):
            return None
        cdef cnp.ndarray out = np.empty((self.size, self.size))
        with nogil:
            multiply_out(&(<Newton>self.rule).factor, <double*>cnp.PyArray_DATA(out))
        return out
