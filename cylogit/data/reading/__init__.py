"""Stage 1: any container becomes a Frame of columns, an array or a sparse matrix."""
