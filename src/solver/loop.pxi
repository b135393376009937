# The IRLS loop: the only one, for every penalty, family and source of rows.

cdef enum Status:
    RUNNING, CONVERGED, NONFINITE, ILL_CONDITIONED, UNVETTED, DIVERGING, EXHAUSTED, STUCK

cdef double STALLED_MOVE = 1e-4   # accepted once rounding keeps moves from shrinking
cdef enum:
    STAGE_RATIO = 8               # each subsample has this many times the rows of the one before
    STAGE_ITERATIONS = 12
    PATIENCE = 25                 # iterations before slow progress is suspected to be separation


cdef class Loop:
    """Minimises an Objective.

    A step's *move* is the largest change that it makes in any row's log-odds. The loop stops when
    the next step's move is below a tolerance, and takes that step. This depends on no unit. A move
    m changes no row's curvature by more than a factor e^m, so the Hessian from before that step
    gives standard errors within m / 2. An exact Newton move below 1/2 also proves that a finite
    optimum exists: the residuals it predicts keep their signs and are orthogonal to X.
    """

    cdef Objective objective
    cdef StepRule rule
    cdef LineSearch line
    cdef Planner planner
    cdef double* start
    cdef Py_ssize_t size, max_iter
    cdef double tolerance, most_sweeps
    cdef bint needs_hessian, always_newton, suspicious, warm
    cdef Py_ssize_t sample  # the stride of the model's Hessian, or 0 while there is none
    cdef Py_ssize_t age     # steps taken since that Hessian
    cdef double drift       # and the sum of their moves
    cdef double gain        # the last step's move over the root of its decrement
    cdef double rate, distance, start_loss
    cdef readonly Py_ssize_t n_iter

    cdef Status minimise(self) except? RUNNING nogil:
        """Fit ever larger subsamples, each from the last one's answer, and then all the rows.

        On convergence the optimum is the line's trial point, which has not been evaluated.
        """
        cdef Py_ssize_t stride = 1
        while not self.warm and (
                self.planner.rows_per_coefficient >= 25 * STAGE_RATIO * stride
                and self.planner.n_rows >= 2 * BLOCK * STAGE_RATIO * stride):
            stride *= STAGE_RATIO
        copy(self.line.current.coef, self.start, self.size)
        self.start_loss = NAN
        self.distance = 0.05 if self.warm else 1
        while stride > 1:
            if self.iterate(stride, STAGE_ITERATIONS) != CONVERGED:
                self.start_afresh()
            stride //= STAGE_RATIO
        cdef Status status = self.iterate(1, self.max_iter)
        if status == CONVERGED:
            self.line.propose(1)
        return status

    cdef void start_afresh(self) noexcept nogil:
        """Forget what a subsample suggested."""
        copy(self.line.current.coef, self.start, self.size)
        self.rule.forget()
        self.sample, self.gain, self.distance, self.start_loss = 0, 0, 1, NAN

    cdef Py_ssize_t plan(self, Py_ssize_t stride, double move) noexcept nogil:
        """The stride of the Hessian to make at the next point, where about this move is left."""
        cdef double shrinkage = self.tolerance / move
        cdef double price = self.planner.hessian_cost / self.planner.gradient_cost
        if stride == 1 and (self.always_newton or self.objective.firth
                            or self.max_iter - self.n_iter <= 10 or self.n_iter >= 50):
            return 1
        if stride > 1 or self.distance > 0.5:
            shrinkage = 0.05 if self.sample else 0.15
        elif self.needs_hessian and shrinkage > min(price - 0.5, 2):  # a miss costs a Hessian
            return 1
        cdef Py_ssize_t sample = plan_refresh(&self.planner, stride, self.distance, shrinkage,
                                              self.rate if self.sample else INFINITY)
        if sample == NO_REFRESH and stride == 1 and self.is_stale() and move < 0.1:
            return self.sample
        return sample

    cdef bint is_stale(self) noexcept nogil:
        """Whether the model could hide a direction gone flat, with no last Hessian to show it."""
        return not self.needs_hessian and self.drift > 4

    cdef Status refresh(self, Py_ssize_t sample, Py_ssize_t stride) except? RUNNING nogil:
        """Make the model from the Hessian at the current point, if the plan calls for one.

        With sample == stride, the point's own sweep has made it.
        """
        if sample == NO_REFRESH:
            return RUNNING
        if sample > stride:
            self.objective.sweep(&self.line.current, sample, True, False, False)
        while not self.rule.adopt(self.objective.hessian):
            if sample == stride:  # a subsample carries on without the columns that it lacks
                if stride == 1:
                    return ILL_CONDITIONED
                self.planner.widest = stride // 2
                break
            self.planner.widest = sample = max(sample // 4, stride)
            self.objective.sweep(&self.line.current, sample, True, False, False)
        self.sample, self.age, self.drift = sample, 0, 0
        return RUNNING

    cdef Status begin(self, Py_ssize_t stride) except? RUNNING nogil:
        """Evaluate the current point on a new set of rows."""
        cdef Point* current = &self.line.current
        cdef Py_ssize_t j, sample
        if self.sample > self.planner.widest:
            self.sample = 0
        sample = self.plan(stride, 10 * self.distance)
        self.objective.evaluate(current, stride, sample == stride, False, INFINITY)
        if isfinite(self.start_loss) and (
                self.objective.singular or not current.loss <= 1.5 * self.start_loss):
            self.start_afresh()
            return self.begin(stride)
        if not isfinite(current.loss):
            return NONFINITE
        for j in range(self.size):
            if not isfinite(current.score[j]):
                return NONFINITE
        if self.objective.singular:
            return ILL_CONDITIONED
        if not isfinite(self.start_loss):
            self.start_loss = current.loss
        return self.refresh(sample, stride)

    cdef Status iterate(self, Py_ssize_t stride, Py_ssize_t limit) except? RUNNING nogil:
        """Minimise over every stride-th block of rows."""
        cdef Status status = self.begin(stride)
        cdef Point* current = &self.line.current
        cdef Py_ssize_t iteration = 0, sample, creeping = 0, stalled = 0, flat = 0
        cdef double size, last_size = INFINITY, last_move = INFINITY, bound, move, reach, length
        cdef double least = INFINITY
        cdef bint exact, confirming
        # With many rows, the proof of separation costs less than the sweeps that would suggest it.
        cdef bint eager = self.suspicious and stride == 1 and self.planner.n_rows >= 100_000
        while status == RUNNING:
            if iteration == limit or self.objective.sweeps > self.most_sweeps:
                return EXHAUSTED
            iteration += 1
            self.n_iter += stride == 1
            self.rule.find_step(current, self.line.step)
            size = sqrt(self.rule.decrement)
            if not isfinite(size):
                return ILL_CONDITIONED
            exact = self.age == 0 and self.sample == stride and not self.rule.is_guess
            self.forecast(stride, size, last_size)
            bound = self.line.bound_move(&reach)
            move = min(bound, self.gain * size) if self.gain else bound

            if stride > 1:  # stop well inside the subsample's own noise
                if size * self.rate < 0.3 * sqrt(self.size * stride) and self.distance < 0.1:
                    return self.leave_stage(stride)
            elif exact and bound <= self.tolerance:
                return CONVERGED
            elif not (self.needs_hessian or self.is_stale() or self.rule.is_guess) and (
                    move <= self.tolerance and reach <= self.tolerance
                    or last_move <= 1e-3 * self.tolerance and size <= last_size):
                return CONVERGED

            # The bound is loose, so a step that looks small enough is measured by a cheap sweep.
            confirming = stride == 1 and exact and self.needs_hessian and (
                move <= self.tolerance and not self.objective.firth)
            sample = NO_REFRESH if confirming else self.plan(stride, move * self.rate)
            length = self.line.shorten(stride, sample == stride)
            if length == 0:
                if exact:
                    return STUCK
                self.objective.evaluate(current, stride, True, False, INFINITY)
                status = self.refresh(stride, stride)
                continue
            move = self.line.trial.move / length
            if exact and stride == 1:
                stalled = stalled + 1 if 0.5 * last_move <= move <= STALLED_MOVE else 0
                if not self.needs_hessian and self.line.trial.objective < least:  # only slow
                    stalled, least = 0, self.line.trial.objective - 0.01 * self.line.slack()
                if stalled == 5 or move <= self.tolerance and self.needs_hessian:
                    self.line.accept()
                    clear(self.line.step, self.size)
                    return CONVERGED

            if self.age == 0:  # a stale model creeps for other reasons
                creeping = creeping + 1 if length == 1 and self.line.is_creeping() else 0
                if creeping >= 3 and not eager and self.line.stretch(stride, sample == stride) == 1:
                    creeping = 1
            if not exact and (length < 1 or self.age and size > 0.7 * last_size):
                self.planner.widest = max(self.sample // 2, 1)  # the model has misled
            flat = flat + 1 if move >= 0.5 and size * size < 1e-6 * (1 + current.loss) else 0
            self.gain = move / size if size else 0
            last_size, last_move = size, move
            self.line.accept()
            self.age += 1
            self.drift += current.move
            if self.suspicious and stride == 1 and move >= 0.5 and (
                    flat >= 5 or iteration >= PATIENCE or eager and creeping >= 4):
                return DIVERGING
            status = self.refresh(sample, stride)
        return status

    cdef void forecast(self, Py_ssize_t stride, double size, double last_size) noexcept nogil:
        """Guess the rate of the step just found, and the distance that it will leave."""
        cdef const Point* current = &self.line.current
        cdef double distance = size * sqrt(3 / max(current.objective, current.loss, 1e-300))
        if self.age == 0:
            self.rate = sampling_rate(&self.planner, self.sample, stride) + 0.15 * distance
        elif last_size < INFINITY:
            # A Hessian is twice as wrong for the second step as on average over the first.
            self.rate = size / last_size * (2 if self.age == 1 and self.sample == stride else 1)
        self.rate = self.rate if self.rate < 1 else 1
        self.distance = distance * self.rate

    cdef Status leave_stage(self, Py_ssize_t stride) noexcept nogil:
        kernels.add_multiple(self.line.current.coef, 1, self.line.step, self.size)
        self.distance = sqrt(3 * self.size * stride / self.line.current.objective)
        self.rate = 0.3 * self.distance + sampling_rate(&self.planner, self.sample,
                                                        stride // STAGE_RATIO)
        self.age += 1
        self.rule.forget()
        return CONVERGED
