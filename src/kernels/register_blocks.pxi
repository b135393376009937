# The three matrix products that all others are made of. Each keeps a block of sums in registers:
# 12 of the 16 that SSE2 and AVX2 have, or 24 of the 32 of AVX-512 and NEON, which leaves room for
# the operands (Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008).
# A block is inlined for each size that it is called with, so that its loops unroll.

cdef extern from "simd.h":
    enum:
        SHORT_BLOCK "(REGISTERS * 3 / 16)"  # rows of a block that is four vectors wide
        TALL_BLOCK "(REGISTERS / 4)"        # and of one that is three wide

ctypedef fused lanes:
    vec
    singles


cdef inline Py_ssize_t next_block(Py_ssize_t n, Py_ssize_t most) noexcept nogil:
    """How many of n rows to take next. A very short block is slow, so the last two share evenly."""
    return n if n <= most else (n + 1) // 2 if n < most + most // 2 else most


cdef inline void combine_block(int count, const double* columns, Py_ssize_t n_columns,
                               Py_ssize_t pitch, Py_ssize_t padded, const double* coef,
                               Py_ssize_t coef_stride, double* out) noexcept nogil:
    cdef vec[6][4] total
    cdef vec[4] x
    cdef Py_ssize_t i, j
    cdef int a, b
    for i from 0 <= i < padded by 4 * LANES:
        for a in range(count):
            for b in range(4):
                total[a][b] = splat(0)
        for j in range(n_columns):
            for b in range(4):
                x[b] = in_register(load(columns + j * pitch + i + b * LANES))
                for a in range(count if REGISTERS < 32 else 0):  # no room to hold all four
                    total[a][b] += x[b] * coef[a * coef_stride + j]
            for a in range(count if REGISTERS >= 32 else 0):
                for b in range(4):
                    total[a][b] += x[b] * coef[a * coef_stride + j]
        for a in range(count):
            for b in range(4):
                store(out + a * pitch + i + b * LANES, total[a][b])


cdef void combine(const double* columns, Py_ssize_t n_columns, Py_ssize_t pitch, Py_ssize_t padded,
                  const double* coef, Py_ssize_t coef_stride, double* out,
                  Py_ssize_t n_out) noexcept nogil:
    """Set column a of out to the sum over j of coef[a, j] times column j."""
    cdef Py_ssize_t count
    while n_out > 0:
        count = SHORT_BLOCK if n_out >= SHORT_BLOCK else min(n_out, 3)
        if SHORT_BLOCK == 6 and count == 6:
            combine_block(6, columns, n_columns, pitch, padded, coef, coef_stride, out)
        elif count == 3:
            combine_block(3, columns, n_columns, pitch, padded, coef, coef_stride, out)
        elif count == 2:
            combine_block(2, columns, n_columns, pitch, padded, coef, coef_stride, out)
        else:
            combine_block(1, columns, n_columns, pitch, padded, coef, coef_stride, out)
        coef += count * coef_stride
        out += count * pitch
        n_out -= count


cdef inline void cross_block(int count, const double* left, const double* right, Py_ssize_t pitch,
                             Py_ssize_t length, double* out, Py_ssize_t out_stride,
                             Lookahead* ahead) noexcept nogil:
    cdef Lookahead coming = ahead[0]
    cdef vec[6][4] total
    cdef vec[4] held
    cdef vec x
    cdef Py_ssize_t i
    cdef int a, b
    for a in range(count):
        for b in range(4):
            total[a][b] = splat(0)
    fetch_before_loop(&coming, length // LANES)
    for i from 0 <= i < length by LANES:
        fetch(&coming, LANES == 8)
        if count <= 3:  # the shorter side is held, while the other passes through one register
            for a in range(count):
                held[a] = in_register(load(left + a * pitch + i))
            for b in range(4):
                x = in_register(load(right + b * pitch + i))
                for a in range(count):
                    total[a][b] += held[a] * x
        else:
            for b in range(4):
                held[b] = in_register(load(right + b * pitch + i))
            for a in range(count):
                x = in_register(load(left + a * pitch + i))
                for b in range(4):
                    total[a][b] += x * held[b]
    ahead.next = coming.next
    for a in range(count):
        add_four_sums(out + a * out_stride, total[a][0], total[a][1], total[a][2], total[a][3])


cdef void cross(const double* left, Py_ssize_t n_left, const double* right, Py_ssize_t pitch,
                Py_ssize_t length, double* out, Py_ssize_t out_stride,
                Lookahead* ahead) noexcept nogil:
    """Add to out[a, b] the dot product of left vector a with each of four right vectors b."""
    cdef Py_ssize_t count
    while n_left > 0:
        count = next_block(n_left, SHORT_BLOCK)
        if SHORT_BLOCK == 6 and count == 6:
            cross_block(6, left, right, pitch, length, out, out_stride, ahead)
        elif SHORT_BLOCK == 6 and count == 5:
            cross_block(5, left, right, pitch, length, out, out_stride, ahead)
        elif SHORT_BLOCK == 6 and count == 4:
            cross_block(4, left, right, pitch, length, out, out_stride, ahead)
        elif count == 3:
            cross_block(3, left, right, pitch, length, out, out_stride, ahead)
        elif count == 2:
            cross_block(2, left, right, pitch, length, out, out_stride, ahead)
        else:
            cross_block(1, left, right, pitch, length, out, out_stride, ahead)
        left += count * pitch
        out += count * out_stride
        n_left -= count


# The operands of a sum of outer products, which are doubles or floats. Steps are in bytes.
cdef struct Outer:
    Py_ssize_t depth            # the number of products
    const char* left
    Py_ssize_t left_step        # from one value of a left vector to the next
    Py_ssize_t left_stride      # from one left vector to the next
    const char* right           # each right vector is contiguous
    Py_ssize_t right_stride
    Lookahead* ahead


cdef inline void outer_block(lanes zero, int count, int width, const Outer* outer, double* out,
                             Py_ssize_t out_stride) noexcept nogil:
    cdef lanes[8][3] total
    cdef lanes[3] held
    cdef lanes x
    cdef float[2 * LANES] floats
    cdef const char* left = outer.left
    cdef const char* right = outer.right
    cdef Lookahead coming = outer.ahead[0]
    cdef double* target
    cdef int a, b
    for a in range(count):
        for b in range(width):
            total[a][b] = zero
    fetch_before_loop(&coming, outer.depth)
    for _ in range(outer.depth):
        fetch(&coming, LANES == 8)
        for b in range(width):
            if lanes is vec:
                held[b] = in_register(load(right + b * sizeof(vec)))
            else:
                held[b] = singles_in_register(load_singles(right + b * sizeof(vec)))
        for a in range(count):
            if lanes is vec:
                x = in_register(splat((<const double*>(left + a * outer.left_step))[0]))
            else:
                x = singles_in_register(splat_single((<const float*>left)[a]))
            for b in range(width):
                total[a][b] += x * held[b]
        left += outer.left_stride
        right += outer.right_stride
    outer.ahead.next = coming.next
    for a in range(count):
        for b in range(width):
            if lanes is vec:
                target = out + a * out_stride + b * LANES
                store(target, load(target) + total[a][b])
            else:
                target = out + a * out_stride + 2 * b * LANES
                store_singles(floats, total[a][b])
                store(target, load(target) + load_floats(floats))
                store(target + LANES, load(target + LANES) + load_floats(floats + LANES))


cdef inline void outer_rows(lanes zero, int count, Py_ssize_t width, const Outer* outer,
                            double* out, Py_ssize_t out_stride) noexcept nogil:
    if width == 3:
        outer_block(zero, count, 3, outer, out, out_stride)
    elif width == 2:
        outer_block(zero, count, 2, outer, out, out_stride)
    else:
        outer_block(zero, count, 1, outer, out, out_stride)


cdef void add_outer(lanes zero, Outer outer, Py_ssize_t n_left, Py_ssize_t width, double* out,
                    Py_ssize_t out_stride) noexcept nogil:
    """Add to out[a, b] the sum over k of left[k][a] right[k][b], for up to three vectors of b.

    `zero` is a vector of zeros of the operands' type.
    """
    cdef Py_ssize_t count
    while n_left > 0:
        count = next_block(n_left, TALL_BLOCK)
        if TALL_BLOCK == 8 and count == 8:
            outer_rows(zero, 8, width, &outer, out, out_stride)
        elif TALL_BLOCK == 8 and count >= 5:
            count = 5
            outer_rows(zero, 5, width, &outer, out, out_stride)
        elif count == 4:
            outer_rows(zero, 4, width, &outer, out, out_stride)
        elif count == 3:
            outer_rows(zero, 3, width, &outer, out, out_stride)
        elif count == 2:
            outer_rows(zero, 2, width, &outer, out, out_stride)
        else:
            outer_rows(zero, 1, width, &outer, out, out_stride)
        outer.left += count * outer.left_step
        out += count * out_stride
        n_left -= count
