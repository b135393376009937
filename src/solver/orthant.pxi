# The step rule for an L1 penalty, when the Hessian costs too much.

cdef enum:
    MOST_ORTHANTS = 50  # that one step visits


cdef double cheapest_shift(const double* values, Py_ssize_t stride, Py_ssize_t end, double l1,
                           double l2) noexcept nogil:
    """The constant whose sum with every stride-th value has the least penalty."""
    cdef double value, slope, bend, kink, side = 1, shift = 0
    cdef Py_ssize_t k
    while True:
        slope, bend, kink = 0, 0, INFINITY
        for k from 0 <= k < end by stride:
            value = side * values[k] + shift
            slope += (l1 if value >= 0 else -l1) + l2 * value
            bend += l2
            if value < 0:
                kink = min(kink, -side * values[k])
        if not slope < -1e-9 * l1:
            if shift or side < 0:
                return side * shift
            side = -1
        elif -slope < bend * (kink - shift):
            return side * (shift - slope / bend)
        else:
            shift = kink


@cython.final
cdef class OrthantwiseNewtonCG(ConjugateGradientRule):
    """Minimises the quadratic model plus the L1 term, which is smooth within an orthant.

    It solves in the one that the gradient leads into, stops at zero any coefficient that would
    leave it, and repeats.
    """

    cdef double* target  # the coefficients that the step leads to
    cdef double* slope   # the model's gradient there
    cdef double caution  # scales the damping; it rises when a step has to be shortened
    cdef bint is_crawling  # steps have stopped shrinking, and gain next to nothing

    cdef int allocate(self, Arena arena) except -1:
        self.damping = arena.take(self.size)
        self.target = arena.take(self.size)
        self.slope = arena.take(self.size)
        return ConjugateGradientRule.allocate(self, arena)

    cdef void reset(self) noexcept nogil:
        self.caution, self.is_crawling, self.decrement = 0.3, False, 0

    cdef inline double beyond_orthant(self, Py_ssize_t j, double change) noexcept nogil:
        """Where this change takes a coefficient of the target, if that is past 0; else 0."""
        cdef double side = self.target[j] if self.target[j] else self.descent[j]
        cdef double landing = self.target[j] + change
        return (self.objective.l1[j] > 0) * (min(landing, 0) if side > 0 else max(landing, 0))

    cdef bint is_wasted(self, const double* step, double decrement) noexcept nogil:
        """Whether much of a step from the target lies outside its orthant."""
        cdef Py_ssize_t j
        cdef double beyond, total = 0
        for j in range(self.size):
            beyond = self.beyond_orthant(j, step[j])
            total += self.preconditioner.diagonal[j] * beyond * beyond
        return total > 0.25 * decrement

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

    cdef void shift_classes(self) noexcept nogil:
        """Add to each column's coefficients in all classes the constant that the penalty prefers.

        The loss is flat that way, and damped steps would only crawl along it.
        """
        cdef Py_ssize_t j, k, width = self.objective.width
        cdef double shift, l2
        for j in range(width):
            l2 = self.objective.l2[j] if self.objective.l2 else 0
            shift = cheapest_shift(self.target + j, width, self.size, self.objective.l1[j], l2)
            if shift:
                for k from j <= k < self.size by width:
                    self.target[k] += shift
                    self.slope[k] += l2 * shift

    cdef bint is_balanced(self) noexcept nogil:
        """Whether the point is optimal under penalties within a millionth of the given one.

        Rare levels can leave a valley along which the penalty is constant and the loss falls ever
        more slowly, so that moves never become small.
        """
        cdef Py_ssize_t j
        cdef double strongest = 0
        for j in range(self.size):
            strongest = max(strongest, self.objective.l1[j])
        for j in range(self.size):
            if not fabs(self.descent[j]) <= 1e-6 * (self.objective.l1[j] or strongest):
                return False
        return True

    cdef int find_step(self, const Point* at, double* step) except -1 nogil:
        cdef Py_ssize_t j, _round
        cdef double first = self.find_descent(at.coef, at.gradient), current = first, gain
        cdef double last = self.decrement
        self.unit = 3 / max(at.objective, 1e-300)
        if self.is_crawling and self.is_balanced():
            clear(step, self.size)
            self.decrement = 0
            return 0
        copy(self.target, at.coef, self.size)
        copy(self.slope, at.gradient, self.size)
        self.decrement = 0
        for _round in range(MOST_ORTHANTS):
            # The Hessian may be singular, so add a share of its diagonal that fades near the end.
            kernels.add_multiple(self.damping, self.caution * min(sqrt(self.unit * current), 1),
                                 self.preconditioner.diagonal, self.size)
            self.solve(current, step)
            gain = self.advance(step)
            self.decrement += gain
            if self.size > self.objective.width:
                self.shift_classes()
            current = self.find_descent(self.target, self.slope)
            if current <= 0.05 * first and gain < 0.1 * self.decrement or not gain > 0 or (
                    self.unit * self.decrement > 0.3
                    or self.unit * gain < 1e-16 and gain > 1e-6 * current):
                break
        self.is_crawling = 0 < 0.01 * last < self.decrement < 1e-10 / self.unit
        self.check_progress(current)
        for j in range(self.size):
            step[j] = self.target[j] - at.coef[j]
        return 0
