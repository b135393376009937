# Running a program from cylogit/model/program.py, whose classes describe these fields.

cdef struct Step:
    int64_t operation, out, a, b, c, table, size

cdef struct Span:
    int64_t first, n_values, column, stride, n_after, coef

cdef struct Program:
    cylogit_model model         # first, so that a pointer to it is a pointer to the program
    const double* coef
    double intercept
    bint is_plain               # then the log-odds is one dot product, and there are no steps
    const Step* steps
    const Span* spans
    const double* tables
    Py_ssize_t n_steps, n_spans, n_registers
    double unseen               # the indicator of an unseen level: 0 or NaN

cdef enum:
    ON_STACK = 512              # registers; a larger program borrows them from the heap


cdef inline Py_ssize_t count_up_to(double x, const double* rising, Py_ssize_t n) noexcept nogil:
    """How many of n rising numbers are <= x. The search has no branch to mispredict."""
    cdef Py_ssize_t half, low = 0
    while n > 1:
        half = n // 2
        low += half * (rising[low + half - 1] <= x)
        n -= half
    return low + (n == 1 and rising[low] <= x)


cdef inline Py_ssize_t find(double x, const double* rising, Py_ssize_t n) noexcept nogil:
    """The position of x, or -1."""
    cdef Py_ssize_t last = count_up_to(x, rising, n) - 1
    return last if last >= 0 and rising[last] == x else -1


cdef inline void indicate(double x, const double* table, Py_ssize_t n_levels, double unseen,
                          double* out) noexcept nogil:
    """Set out[0] to a factor's one nonzero indicator, if it has one, and out[1] to its column."""
    cdef Py_ssize_t level = find(x, table, n_levels)
    if level < 0:
        out[0], out[1] = NAN if isnan(x) else unseen, 0
    else:
        out[0], out[1] = table[n_levels + level] >= 0, max(table[n_levels + level], 0)


cdef inline void expand(double x, const double* table, Py_ssize_t n_breaks, Py_ssize_t width,
                        Py_ssize_t order, double* out) noexcept nogil:
    """The columns of a basis at x, by Horner's rule."""
    cdef Py_ssize_t j, d, piece = count_up_to(x, table, n_breaks)
    cdef double value, t = x - table[n_breaks + piece]
    cdef const double* polynomials = table + 2 * n_breaks + 1 + piece * width * order
    for j in range(width):
        value = 0
        for d in reversed(range(order)):
            value = value * t + polynomials[j * order + d]
        out[j] = value


cdef double contract(const Span* span, const double* coef, const double* registers) noexcept nogil:
    """The sum over a block's columns of coefficient times value, from this part of it on."""
    cdef double total = 0
    cdef Py_ssize_t j
    if span.column >= 0:
        coef += <Py_ssize_t>registers[span.column] * span.stride
    for j in range(span.n_values):
        total += registers[span.first + j] * (
            contract(span + 1, coef, registers) if span.n_after else coef[0])
        coef += span.stride
    return total


cdef double run(const Program* program, double* registers) noexcept nogil:
    """The log-odds, without an offset, of the row in the first registers."""
    if program.is_plain:
        return program.intercept + kernels.dot(registers, program.coef, program.model.n_variables)
    cdef const Step* step
    cdef const double* table
    cdef double* out
    cdef double a, total = program.intercept
    cdef Py_ssize_t i, j
    for i in range(program.n_steps):
        step = program.steps + i
        a, out, table = registers[step.a], registers + step.out, program.tables + step.table
        if step.operation < WHERE:
            out[0] = calculate(<Operation>step.operation, a, registers[step.b])
        elif step.operation == WHERE:
            out[0] = NAN if isnan(a) else registers[step.b if a != 0 else step.c]
        elif step.operation == CONSTANT:
            out[0] = table[0]
        elif step.operation == IN:
            out[0] = NAN if isnan(a) else <double>(find(a, table, step.size) >= 0)
        elif step.operation == FACTOR:
            indicate(a, table, step.size, program.unseen, out)
        elif step.operation == CONTRASTS:
            for j in range(step.size):
                out[j] = a * table[<Py_ssize_t>registers[step.a + 1] * step.size + j]
        else:
            expand(a, table, step.size, step.b, step.c, out)
    i = 0
    while i < program.n_spans:
        total += contract(program.spans + i, program.coef + program.spans[i].coef, registers)
        i += 1 + program.spans[i].n_after
    return total


cdef inline double* borrow_registers(const Program* program, double* stack) noexcept nogil:
    if program.n_registers <= ON_STACK:
        return stack
    return <double*>malloc(program.n_registers * sizeof(double))


cdef inline void return_registers(double* registers, double* stack) noexcept nogil:
    if registers != stack:
        free(registers)


cdef inline double sigmoid(double z) noexcept nogil:
    """For one number, the C library's exponential has less latency than the kernels' vector."""
    cdef double t = math.exp(-math.fabs(z))
    return (t if z < 0 else 1) / (1 + t)


# The functions of cylogit/capi.h.

cdef double row_log_odds(const cylogit_model* model, const double* row,
                         double offset) noexcept nogil:
    cdef const Program* program = <const Program*>model
    if program.is_plain:
        return run(program, <double*>row) + offset
    cdef double[ON_STACK] stack
    cdef double* registers = borrow_registers(program, stack)
    if registers == NULL:
        return NAN
    memcpy(registers, row, model.n_variables * sizeof(double))
    cdef double total = run(program, registers)
    return_registers(registers, stack)
    return total + offset


cdef double row_probability(const cylogit_model* model, const double* row,
                            double offset) noexcept nogil:
    return sigmoid(row_log_odds(model, row, offset))


cdef void row_probabilities(const cylogit_model* model, const double* rows, Py_ssize_t n_rows,
                            const double* offsets, double* out) noexcept nogil:
    cdef double absent = NAN if model.needs_offset else 0
    cdef Py_ssize_t i, count, start = 0
    while start < n_rows:
        count = min(<Py_ssize_t>BLOCK, n_rows - start)
        for i in range(start, start + count):
            out[i] = row_log_odds(model, rows + i * model.n_variables,
                                  absent if offsets == NULL else offsets[i])
        kernels.apply(SIGMOID, out + start, out + start, out + start, count)
        start += count
