# The functions of cylogit/capi.h, and those that Scorer.function points to.

cdef inline void row_predictors(const Program* program, const double* row, double offset,
                                double* predictors) noexcept nogil:
    if program.is_product:
        run(program, <double*>row, offset, predictors)
        return
    cdef double[ON_STACK] stack
    cdef double* registers = borrow_registers(program, stack)
    cdef Py_ssize_t equation
    if registers == NULL:
        for equation in range(program.n_equations):
            predictors[equation] = NAN
        return
    memcpy(registers, row, program.model.n_variables * sizeof(double))
    run(program, registers, offset, predictors)
    return_registers(registers, stack)


cdef inline void to_probabilities(const Program* program, double* values) noexcept nogil:
    """Turn a row's linear predictors into a probability for each class, in place."""
    cdef double z = values[0]
    if program.family == MULTINOMIAL:
        softmax(values, program.model.n_classes)
    elif program.family == ORDINAL:
        proportional_odds(z, program.cutpoints, program.widths, program.model.n_classes, values)
    elif program.family == BINOMIAL:
        values[0], values[1] = sigmoid(-z), sigmoid(z)
    else:
        values[0] = values[1] = NAN


cdef void row_class_log_odds(const cylogit_model* model, const double* row, double offset,
                             double* out) noexcept nogil:
    row_predictors(<const Program*>model, row, offset, out)


cdef void row_class_probabilities(const cylogit_model* model, const double* row, double offset,
                                  double* out) noexcept nogil:
    row_predictors(<const Program*>model, row, offset, out)
    to_probabilities(<const Program*>model, out)


cdef double row_log_odds(const cylogit_model* model, const double* row,
                         double offset) noexcept nogil:
    cdef double z = NAN
    if model.n_equations == 1:
        row_predictors(<const Program*>model, row, offset, &z)
    return z


cdef double row_probability(const cylogit_model* model, const double* row,
                            double offset) noexcept nogil:
    if (<const Program*>model).family != BINOMIAL:
        return NAN
    return sigmoid(row_log_odds(model, row, offset))


cdef void row_probabilities(const cylogit_model* model, const double* rows, Py_ssize_t n_rows,
                            const double* offsets, double* out) noexcept nogil:
    cdef bint is_binomial = (<const Program*>model).family == BINOMIAL
    cdef double absent = NAN if model.needs_offset else 0
    cdef Py_ssize_t i, count, start = 0
    while start < n_rows:
        count = min(<Py_ssize_t>BLOCK, n_rows - start)
        for i in range(start, start + count):
            out[i] = NAN if not is_binomial else row_log_odds(
                model, rows + i * model.n_variables, absent if offsets == NULL else offsets[i])
        kernels.apply(SIGMOID, out + start, out + start, out + start, count)
        start += count


cdef extern from "scorer/closures.h":
    enum: N_CLOSURES
    const cylogit_model* closed_over[N_CLOSURES]
    void* closure_address(int slot, bint takes_offset, bint fills_classes)

cdef int last_slot = 0
cdef object slots_lock = Lock()


cdef int claim_slot(const cylogit_model* model) noexcept:
    """A slot that now scores this model, or -1. A freed slot is taken again as late as can be."""
    global last_slot
    for _ in range(N_CLOSURES):
        last_slot = (last_slot + 1) % N_CLOSURES
        if closed_over[last_slot] == NULL:
            closed_over[last_slot] = model
            return last_slot
    return -1


@cython.final
@cython.auto_pickle(False)
cdef class Slot:
    """A claim on a slot, which keeps the scorer alive and is given up with the last reference."""

    cdef int index
    cdef object scorer

    def __cinit__(self):
        self.index = -1

    def __dealloc__(self):
        if self.index >= 0:
            closed_over[self.index] = NULL


cdef object function_of(Scorer scorer):
    """A ctypes function of a row, then of the offset and the output if the model needs them."""
    import ctypes

    cdef const Program* program = &scorer.program
    cdef Slot slot = Slot()
    slot.scorer = scorer
    with slots_lock:
        slot.index = claim_slot(&program.model)
    if slot.index < 0:
        raise scorer.reader.too_many_functions(N_CLOSURES)
    cdef bint takes_offset = program.model.needs_offset
    cdef bint fills_classes = program.family != BINOMIAL
    arguments = [ctypes.c_double] * takes_offset + [ctypes.c_void_p] * fills_classes
    result = None if fills_classes else ctypes.c_double
    address = <size_t>closure_address(slot.index, takes_offset, fills_classes)
    function = ctypes.CFUNCTYPE(result, ctypes.c_void_p, *arguments)(address)
    function.slot = slot
    return function
