# Asks for the next tile's memory a little at a time, so that it arrives while this one is summed.

cdef inline void aim_lookahead(const Predictors* x, Tile* tile, Py_ssize_t start) noexcept nogil:
    """Note where the tile at `start` lies, if it is one run of memory."""
    cdef Py_ssize_t n = min(tile.height, x.n_rows - start)
    tile.ahead.next = tile.ahead.end = NULL
    if n > 0 and is_row_major(x) and 0 < x.grid.stride <= 2 * x.n_dense * x.grid_step:
        tile.ahead.next = x.grid.data + start * x.grid.stride
        tile.ahead.end = tile.ahead.next + n * x.grid.stride


cdef inline void fetch_column(const Column* column, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Ask for n rows of a column, if they are contiguous."""
    cdef const Piece* piece = piece_holding(column, start)
    cdef Py_ssize_t i
    if start + n <= piece.stop and 0 < piece.stride <= 8:
        for i from 0 <= i < n * piece.stride by 64:
            prefetch(piece.data + (start - piece.start) * piece.stride + i)


cdef inline void fetch_share(const Predictors* x, Tile* tile, Py_ssize_t share,
                             Py_ssize_t n_shares) noexcept nogil:
    """Ask for one of several shares of the next tile, whatever the layout."""
    cdef Py_ssize_t j, lines
    cdef Piece spare
    cdef Column column
    if is_row_major(x):
        lines = (tile.ahead.end - tile.ahead.next) // 64
        for j in range(lines * share // n_shares, lines * (share + 1) // n_shares):
            prefetch(tile.ahead.next + 64 * j)
        return
    for j in range(x.n_dense * share // n_shares, x.n_dense * (share + 1) // n_shares):
        column = dense_column(x, j, &spare)
        fetch_column(&column, tile.start + tile.n_rows + tile.gap, tile.n_rows)


cdef inline void fetch_ahead(Lookahead* ahead, Py_ssize_t n_bytes) noexcept nogil:
    """Ask for the next bytes of a run of memory, and move past them."""
    cdef const char* address = ahead.next
    cdef const char* stop = address + min(n_bytes, ahead.end - address)
    while address < stop:
        prefetch(address)
        address += 64
    ahead.next = address
