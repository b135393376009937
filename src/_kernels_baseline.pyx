"""The kernels, compiled for the baseline instruction set."""

include "kernels/module.pxi"
