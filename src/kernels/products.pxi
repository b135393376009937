# The products with a tile's working columns that every task is built from. They hide whether a
# column is packed, read in place or scattered.

cdef void load_predictors(const Job* job, Tile* tile) noexcept nogil:
    cdef const double* basis = job.coordinates.basis
    cdef Py_ssize_t stride = tile.n_scattered + tile.n_raw
    if tile.n_scattered:
        load_scattered(&job.data.x, tile)
    if tile.access == BY_ROW:
        list_rows(&job.data.x, tile)
        return
    if tile.access == BY_COLUMN:
        list_columns(job, tile)
        return
    pack_dense(job, tile)
    if basis != NULL:
        combine(tile.raw, tile.n_raw, tile.pitch, tile.padded, basis + tile.n_scattered, stride,
                tile.panel, tile.n_panel)
        if tile.n_scattered:
            add_scattered_projection(tile, basis, stride, tile.panel, tile.n_panel)


cdef void project(const Job* job, Tile* tile, const double* coef, Py_ssize_t count) noexcept nogil:
    """Set the first `count` columns of eta to X times as many vectors of coefficients.

    Only a family with one equation has extra parameters, so the vectors are evenly spaced.
    """
    cdef Py_ssize_t a, p = job.data.x.n_dense, width = job.layout.width + job.data.n_extra
    cdef const double* dense = coef + job.layout.width - p
    cdef const char** rows = <const char**>tile.spare
    if tile.access == PACKED:
        combine(tile.panel, tile.n_panel, tile.pitch, tile.padded, coef + tile.n_scattered, width,
                tile.eta, count)
    else:
        for a in range(count):
            fill(tile.eta + a * tile.pitch, dense[a * width - 1] if job.data.intercept else 0,
                 tile.padded)
        if tile.access == BY_COLUMN:
            if count == 1:
                project_columns(1, tile, p, dense, width)
            else:
                project_columns(2, tile, p, dense, width)
        elif job.data.x.grid.kind == FLOAT64:
            if count == 1:
                project_rows[double](0, 1, tile, rows, p, dense, width)
            else:
                project_rows[double](0, 2, tile, rows, p, dense, width)
        elif count == 1:
            project_rows[float](0, 1, tile, rows, p, dense, width)
        else:
            project_rows[float](0, 2, tile, rows, p, dense, width)
    if tile.n_scattered:
        add_scattered_projection(tile, coef, width, tile.eta, count)


cdef inline double column_sum(const double* column, Py_ssize_t padded) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < padded by 2 * LANES:
        even += load(column + i)
        odd += load(column + i + LANES)
    return lane_sum(even + odd)


cdef void accumulate_gradient(const Job* job, Tile* tile, double* gradient) noexcept nogil:
    """Add X' times each equation's column of residuals."""
    cdef Py_ssize_t a, i, j, width = job.layout.width, p = job.data.x.n_dense
    cdef const char** rows = <const char**>tile.spare
    if tile.access == PACKED:
        for j in range(0, tile.n_panel, 4):
            cross(tile.residual, job.data.n_equations, tile.panel + j * tile.pitch, tile.pitch,
                  tile.padded, gradient + tile.n_scattered + j, width)
    else:
        if job.data.intercept:
            gradient[tile.n_scattered] += column_sum(tile.residual, tile.padded)
        if tile.access == BY_COLUMN:
            accumulate_columns(tile, p, gradient + width - p)
        elif job.data.x.grid.kind == FLOAT64:
            accumulate_rows[double](0, tile, rows, p, gradient + width - p)
        else:
            accumulate_rows[float](0, tile, rows, p, gradient + width - p)
    if tile.n_scattered:
        for a in range(job.data.n_equations):
            for i in range(tile.n_rows):
                add_scattered_row(tile, i, tile.residual[a * tile.pitch + i], gradient + a * width)


cdef void add_gram(const Job* job, Tile* tile, const double* weights, double* out) noexcept nogil:
    """Add X' diag(weights) X to the lower half of a block of the Hessian."""
    cdef Py_ssize_t stride = job.layout.stride
    add_panel_gram(&job.data.x, tile, weights, out + tile.n_scattered * (stride + 1), stride)
    if tile.n_scattered:
        add_scattered_gram(tile, weights, out, stride)


cdef void add_weighted_gram(const Job* job, Tile* tile, double* hessian) noexcept nogil:
    """Add X' diag(curvature) X: the whole Hessian of a family with one equation."""
    add_gram(job, tile, tile.curvature, hessian)


cdef void add_moments(const Job* job, Tile* tile, const double* weights,
                      double* out) noexcept nogil:
    """Add one equation's part of a DIAGONAL_HESSIAN."""
    cdef Py_ssize_t j
    cdef const double* column
    for j in range(tile.n_panel):
        column = tile.panel + j * tile.pitch
        multiply(column, weights, tile.spare, tile.padded)
        out[tile.n_scattered + j] += dot(column, tile.spare, tile.padded)
        out[job.layout.size + tile.n_scattered + j] += column_sum(tile.spare, tile.padded)
    if tile.n_scattered:
        add_scattered_moments(tile, weights, out + job.layout.size, out)


cdef void note_extents(const Job* job, const Tile* tile, double* extents) noexcept nogil:
    """Raise extents[j] to the largest magnitude in working column j."""
    cdef Py_ssize_t j, p = job.data.x.n_dense
    cdef const char** rows = <const char**>tile.spare
    cdef double* dense = extents + tile.n_scattered
    if tile.access == PACKED:
        for j in range(tile.n_panel):
            dense[j] = max(dense[j], largest_magnitude(tile.panel + j * tile.pitch, tile.padded))
    else:
        if job.data.intercept:
            dense[0] = 1
        if tile.access == BY_COLUMN:
            note_column_extents(tile, p, dense + job.data.intercept)
        elif job.data.x.grid.kind == FLOAT64:
            note_row_extents[double](0, tile, rows, p, dense + job.data.intercept)
        else:
            note_row_extents[float](0, tile, rows, p, dense + job.data.intercept)
    if tile.n_scattered:
        note_scattered_extents(tile, extents)


cdef void find_variances(const Request* request, Tile* tile, double* out) noexcept nogil:
    """Set out[i] = x_i' V x_i as a sum of squares, which cancellation cannot spoil."""
    cdef Py_ssize_t a, i, first, count
    cdef const double* root
    cdef vec part
    fill(out, 0, tile.padded)
    for first in range(0, tile.n_panel, 3):
        count = min(3, tile.n_panel - first)
        root = request.root + first * request.root_stride
        combine(tile.panel, first + count, tile.pitch, tile.padded, root + tile.n_scattered,
                request.root_stride, tile.spare, count)
        if tile.n_scattered:
            add_scattered_projection(tile, root, request.root_stride, tile.spare, count)
        for a in range(count):
            for i from 0 <= i < tile.padded by LANES:
                part = load(tile.spare + a * tile.pitch + i)
                store(out + i, load(out + i) + part * part)
    if tile.n_scattered:
        add_scattered_quadratic(tile, request.inner, request.inner_stride, out)
