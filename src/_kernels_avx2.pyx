"""The kernels, compiled for the avx2 instruction set."""

include "kernels/module.pxi"
