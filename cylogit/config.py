"""What this build of cylogit runs on."""

import os

from cylogit import _core


def show_config() -> None:
    """Print the kernel set in use, the others that this processor can run, and the threads.

    The environment variable CYLOGIT_ISA, read at import, forces a kernel set.

    Examples
    --------
    >>> cl.show_config()
    kernel set: ...
    """
    print(f"kernel set: {_core.KERNEL_SET} (available: {', '.join(_core.kernel_sets())})")
    print(f"OpenMP: {'yes' if _core.OPENMP else 'no'}")
    print(f"threads: {_core.default_threads()}")


def get_include() -> str:
    """Find the folder in which a C compiler sees cylogit/capi.h, and Cython cylogit.capi.

    Returns
    -------
    str

    Examples
    --------
    >>> from pathlib import Path
    >>> Path(cl.get_include(), "cylogit", "capi.h").exists()
    True
    """
    return os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
