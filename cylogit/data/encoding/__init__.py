"""Stage 3: a Schema and a Frame give the Design that the kernels read."""
