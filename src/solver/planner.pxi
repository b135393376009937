# Decides when a new Hessian is worth its cost, and from how many rows.
#
# These are only forecasts. A wrong one costs time, and never accuracy: the stopping rule does not
# consult them. A "distance" is a root mean square change in log-odds, and a "rate" is the factor
# by which a step shrinks the distance to the optimum.

cdef enum:
    NO_REFRESH = 0

cdef struct Planner:
    double gradient_cost, hessian_cost, factor_cost  # on all rows; the second includes the first
    double rows_per_coefficient                      # counting few rows if one class is rare
    double n_rows
    Py_ssize_t widest                                # the largest stride still trusted


cdef Planner make_planner(const Job* job, Frame frame) noexcept:
    cdef double size = job.layout.size, rarest = frame.by_class[0], total = frame.by_class[0]
    cdef Py_ssize_t c, classes = max(job.data.n_classes, 2)
    for c in range(1, classes):
        rarest = min(rarest, frame.by_class[c])
        total += frame.by_class[c]
    return Planner(
        gradient_cost=frame.n_rows * row_cost(job, NO_HESSIAN),
        hessian_cost=frame.n_rows * row_cost(job, FULL_HESSIAN),
        factor_cost=size * size * (size / 20 + 8),
        rows_per_coefficient=frame.n_rows * min(1, 2 * classes * rarest / total) / max(size, 1),
        n_rows=frame.n_rows,
        widest=1 << 20)


cdef inline double sampling_rate(const Planner* planner, Py_ssize_t sample,
                                 Py_ssize_t stride) noexcept nogil:
    """The rate that a Hessian from every sample-th block allows on every stride-th."""
    return 1.3 * sqrt((sample - stride) / planner.rows_per_coefficient) if sample > stride else 0


cdef inline double steps_needed(double shrinkage, double rate) noexcept nogil:
    return max(log(shrinkage) / log(min(max(rate, 1e-6), 0.8)), 0)


cdef Py_ssize_t plan_refresh(const Planner* planner, Py_ssize_t stride, double distance,
                             double shrinkage, double rate) noexcept nogil:
    """The stride of the Hessian to make at the next point, or NO_REFRESH.

    That point will be `distance` from the optimum, which must shrink by `shrinkage` more. The
    present model does so at `rate`, which is infinite if there is none.
    """
    cdef Py_ssize_t sample = stride, best = NO_REFRESH if rate < 0.8 else stride
    cdef double sweep = planner.gradient_cost / stride, price, noise, now
    cdef double least = steps_needed(shrinkage, rate) if rate < 0.8 else INFINITY
    while sample == stride or (sample <= planner.widest and planner.n_rows >= 2 * BLOCK * sample
                               and planner.rows_per_coefficient >= 4 * sample):
        price = (planner.hessian_cost / sample + planner.factor_cost) / sweep - (sample == stride)
        noise = sampling_rate(planner, sample, stride)
        now = price + steps_needed(shrinkage, hypot(noise, 0.3 * distance))
        if now < least:
            least, best = now, sample
        if rate < 0.8:  # a Hessian made one step later would stay fresher
            now = 1 + price + steps_needed(shrinkage / rate, hypot(noise, 0.3 * distance * rate))
            if now < least:
                least, best = now, NO_REFRESH
        sample *= 2
    return best


def row_costs(Rows rows not None):
    """Rough processor cycles a row, for a sweep without the Hessian and for one with it."""
    cdef Sweeper sweeper = Sweeper.over(&rows.data, LIKELIHOOD, 1)
    cdef Job* job = &sweeper.job
    job.layout = lay_out_sums(job)
    return row_cost(job, NO_HESSIAN), row_cost(job, FULL_HESSIAN)
