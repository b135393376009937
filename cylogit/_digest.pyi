import numpy as np
from numpy.typing import NDArray

def add_hashes(
    hashes: NDArray[np.uint64], grid: NDArray[np.float64], multipliers: NDArray[np.uint64]
) -> None: ...
def sum_by_class(
    hashes: NDArray[np.uint64], classes: NDArray[np.int32], n_classes: int
) -> list[int]: ...
