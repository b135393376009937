# The Scorer, which reads everyday rows itself. All else, and so every error, is left to its
# RowReader (cylogit/model/scorer.py). Each `read` function tells whether it succeeded.

cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t flags)
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t flags, PyObject* names)

cdef object float32 = np.float32, numpy_text = np.str_
cdef frozenset numpy_whole = frozenset([np.dtype(code).type for code in "?bBhHiIlLqQ"])


cdef inline bint read_number(value, bint has_levels, double* out) except -1:
    cdef int overflow
    if isinstance(value, float):
        out[0] = PyFloat_AS_DOUBLE(value)
    elif isinstance(value, int):
        out[0] = <double>PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow
    elif value is None:
        out[0] = NAN
    elif type(value) is float32:
        out[0] = value
        return not has_levels or is_whole(out[0])
    elif type(value) in numpy_whole:
        out[0] = value
    else:
        return False
    return True


cdef inline bint is_whole(double x) noexcept:
    """Whether a float32 is the same level as the float64 that it converts to."""
    return x == math.floor(x) and math.fabs(x) < 2**24


cdef inline bint read_code(value, dict codes, double* out) except -1:
    if value is None or isinstance(value, float) and isnan(PyFloat_AS_DOUBLE(value)):
        out[0] = NAN
        return True
    if not (type(value) is str or type(value) is numpy_text or isinstance(value, (int, float))):
        return False
    cdef PyObject* code = PyDict_GetItemWithError(codes, value)
    out[0] = -1 if code == NULL else <Py_ssize_t><object>code
    return True


@cython.final
cdef class Scorer:
    """A model as a compiled function of one row. Any number of threads may share it.

    `score(row, *, offset=None)` is the probability, as a float. The row is a dict, or an array,
    list or tuple in the order of `variables`. `offset` is a number, or the name of a field.
    """

    cdef void* vectorcall
    cdef Program program
    cdef object reader, arrays
    cdef tuple keys             # the variables, interned; None until the first dict
    cdef tuple levels           # Program.levels; None for a plain model
    cdef bint is_compiled, has_codes, has_levels, refuses_unseen

    def __init__(self, reader):
        if self.reader is not None:
            raise TypeError("a scorer cannot be changed")
        model, program = reader.model, reader.program
        self.reader = reader
        self.refuses_unseen = reader.unknown == "raise"
        self.program.model = cylogit_model(model.schema.n_variables, model.needs_offset,
                                           row_log_odds, row_probability, row_probabilities)
        self.program.intercept = model.intercept
        self.program.is_plain = model.schema.is_plain
        self.program.unseen = 0 if reader.unknown == "zero" else NAN
        if program is None:
            return
        self.arrays = coef, steps, spans, tables = program.arrays()
        self.program.coef = <double*>cnp.PyArray_DATA(coef)
        self.program.steps, self.program.n_steps = <Step*>cnp.PyArray_DATA(steps), len(steps)
        self.program.spans, self.program.n_spans = <Span*>cnp.PyArray_DATA(spans), len(spans)
        self.program.tables = <double*>cnp.PyArray_DATA(tables)
        self.program.n_registers = program.n_registers
        if not self.program.is_plain:
            self.levels = tuple(program.levels)
            self.has_levels = any(program.levels)
            self.has_codes = bool(program.codes)
        self.is_compiled = True

    def __cinit__(self):
        self.vectorcall = <void*>call

    def __call__(self, row, /, *, offset=None):
        return sigmoid(self.score(row, offset))

    def log_odds(self, row, /, *, offset=None):
        """The linear predictor of one row."""
        return self.score(row, offset)

    @property
    def variables(self):
        """The fields that the model reads, in the order of an array, list or tuple."""
        return self.reader.model.schema.variables

    @property
    def codes(self):
        """For the C API, the variables that hold text, each with the code of every level."""
        codes = self.reader.require_program().codes
        return {name: dict(codes[name]) for name in codes}

    @property
    def _capsule(self):
        self.reader.require_program()
        return PyCapsule_New(&self.program.model, CYLOGIT_CAPSULE, NULL)

    def __reduce__(self):
        return methodcaller("scorer", unknown=self.reader.unknown), (self.reader.model,)

    def __repr__(self):
        return f"<cylogit scorer of {self.program.model.n_variables:,} variables>"

    cdef inline bint read_value(self, Py_ssize_t j, value, double* row) except -1:
        if self.levels is None:
            return read_number(value, False, row + j)
        cdef PyObject* levels = <PyObject*>self.levels[j]
        if type(<object>levels) is dict:
            return read_code(value, <dict>levels, row + j)
        return read_number(value, <object>levels is True, row + j)

    cdef bint read_dict(self, dict source, double* row) except -1:
        cdef PyObject* value
        cdef Py_ssize_t j
        if self.keys is None:
            self.keys = self.reader.keys()
        for j in range(self.program.model.n_variables):
            value = PyDict_GetItemWithError(source, self.keys[j])
            if value == NULL or not self.read_value(j, <object>value, row):
                return False
        return True

    cdef bint read_sequence(self, source, double* row) except -1:
        cdef Py_ssize_t j, size = self.program.model.n_variables
        for j in range(size):
            # Hashing a level can run Python code, during which another thread may change a list.
            if (PySequence_Fast_GET_SIZE(source) != size
                    or not self.read_value(j, <object>PySequence_Fast_ITEMS(source)[j], row)):
                return False
        return PySequence_Fast_GET_SIZE(source) == size

    cdef inline bint fits(self, cnp.ndarray source) noexcept:
        """Whether this is one row that can be read as numbers."""
        cdef int last = cnp.PyArray_NDIM(source) - 1
        return ((last == 0 or last == 1 and cnp.PyArray_DIM(source, 0) == 1)
                and cnp.PyArray_DIM(source, last) == self.program.model.n_variables
                and cnp.PyArray_ISBEHAVED_RO(source) and not self.has_codes)

    cdef bint read_array(self, cnp.ndarray source, double* row) except -1:
        if not self.fits(source):
            return False
        cdef Py_ssize_t j, stride = cnp.PyArray_STRIDE(source, cnp.PyArray_NDIM(source) - 1)
        cdef const char* data = cnp.PyArray_BYTES(source)
        cdef int kind = cnp.PyArray_TYPE(source)
        if kind == cnp.NPY_DOUBLE:
            for j in range(self.program.model.n_variables):
                row[j] = (<const double*>(data + j * stride))[0]
        elif kind == cnp.NPY_FLOAT and not self.has_levels:
            for j in range(self.program.model.n_variables):
                row[j] = (<const float*>(data + j * stride))[0]
        elif cnp.PyTypeNum_ISINTEGER(kind) or kind == cnp.NPY_BOOL:
            return self.read_array(cnp.PyArray_Cast(source, cnp.NPY_DOUBLE), row)
        else:
            return False
        return True

    cdef bint read(self, source, double* row) except -1:
        # Not subclasses: a masked array or a named tuple means more than its values in order.
        if type(source) is cnp.ndarray:
            return self.read_array(<cnp.ndarray>source, row)
        if type(source) is dict:
            return self.read_dict(<dict>source, row)
        return (type(source) is list or type(source) is tuple) and self.read_sequence(source, row)

    cdef bint knew_every_level(self, const double* registers) noexcept:
        """After a run, whether no factor met an unseen level."""
        cdef const Step* step
        cdef Py_ssize_t i
        for i in range(self.program.n_steps):
            step = self.program.steps + i
            if step.operation == FACTOR and isnan(registers[step.out]):
                if not isnan(registers[step.a]):
                    return False
        return True

    cdef double score(self, row, offset) except? -1:
        cdef double[ON_STACK] stack
        cdef double* registers
        cdef double total, shift = 0
        if offset is not None or self.program.model.needs_offset:
            if offset is None or not read_number(offset, False, &shift):
                shift = self.reader.offset(row, offset)
        if not self.is_compiled:
            return self.reader.log_odds(self.reader.values(row)) + shift
        if (self.program.is_plain and type(row) is cnp.ndarray and self.fits(<cnp.ndarray>row)
                and cnp.PyArray_TYPE(<cnp.ndarray>row) == cnp.NPY_DOUBLE
                and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>row)):
            return run(&self.program, <double*>cnp.PyArray_DATA(<cnp.ndarray>row)) + shift
        registers = borrow_registers(&self.program, stack)
        if registers == NULL:
            raise MemoryError()
        try:
            if self.read(row, registers) or self.read(self.reader.values(row), registers):
                total = run(&self.program, registers)
                if not (isnan(total) and self.refuses_unseen) or self.knew_every_level(registers):
                    return total + shift
        finally:
            return_registers(registers, stack)
        return self.reader.log_odds(self.reader.values(row)) + shift


cdef object call(Scorer scorer, PyObject** arguments, size_t flags, PyObject* names):
    """Scorer.__call__ by the vectorcall protocol, which builds no tuple or dict."""
    if PyVectorcall_NARGS(flags) == 1:
        if names == NULL:
            return sigmoid(scorer.score(<object>arguments[0], None))
        if len(<tuple>names) == 1 and (<tuple>names)[0] == "offset":
            return sigmoid(scorer.score(<object>arguments[0], <object>arguments[1]))
    return PyObject_Vectorcall(getattr(scorer, "__call__"), arguments, flags, names)


cdef enable_vectorcall():
    """Cython has no syntax for this."""
    cdef Scorer sample = Scorer.__new__(Scorer)
    cdef CallableType* cls = <CallableType*><PyObject*>Scorer
    cls.tp_vectorcall_offset = <char*>&sample.vectorcall - <char*><PyObject*>sample
    cls.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


enable_vectorcall()
