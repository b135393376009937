"""Builds the compiled modules. Everything else is declared in pyproject.toml."""

import os
import platform
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Never -ffast-math, which breaks NaN and rounding tricks, nor -march=native, which breaks wheels.
FLAGS = ["-O3", "-fno-wrapv", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi"]
if "CFLAGS" not in os.environ:
    FLAGS.append("-g0")  # Python's own flags ask for debug information, which is slow to make.
KERNEL_SETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    KERNEL_SETS["avx2"] = ["-mavx2", "-mfma", "-mtune=haswell"]
    KERNEL_SETS["avx512"] = [
        *("-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"),
        *("-mtune=skylake-avx512", "-mprefer-vector-width=512"),
    ]

# Register blocks rely on being inlined wherever they are called with a constant size.
ALWAYS_INLINE = ("CYTHON_INLINE", "inline __attribute__((always_inline))")


def extension(name, flags=(), macros=()):
    return Extension(
        f"cylogit.{name}",
        [f"src/{name}.pyx"],
        depends=[str(header) for header in Path("src").glob("*.h")],
        include_dirs=["src", ".", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), *macros],
        extra_compile_args=[*FLAGS, *flags],
    )


class BuildWithOpenMP(build_ext):
    """Gives the core OpenMP if the compiler has it, unless CYLOGIT_OPENMP=0."""

    def build_extensions(self):
        if os.environ.get("CYLOGIT_OPENMP") != "0" and self.has_openmp():
            for module in self.extensions:
                if module.name == "cylogit._core":
                    module.extra_compile_args.append("-fopenmp")
                    module.extra_link_args.append("-fopenmp")
        self.parallel = self.parallel or True
        super().build_extensions()

    def has_openmp(self):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <omp.h>\nint main(void) { return omp_get_num_procs(); }\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                self.warn("this compiler has no OpenMP, so cylogit will use one thread")
                return False
        return True


extensions = [
    extension("_core"),
    extension("_digest"),
    extension("_scorer"),
    *(extension(f"_kernels_{name}", flags, [ALWAYS_INLINE]) for name, flags in KERNEL_SETS.items()),
]

setup(
    cmdclass={"build_ext": BuildWithOpenMP},
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=["src", "."],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
        },
    ),
)
