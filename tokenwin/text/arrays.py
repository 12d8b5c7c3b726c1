"""Names for the per-token arrays that pass between the layers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Ints = NDArray[np.integer[Any]]
    Floats = NDArray[np.floating[Any]]
    Mask = NDArray[np.bool_]
else:
    # msgspec passes `Any` through untouched, so records can take lists or arrays and convert them once.
    Ints = Floats = Mask = Any
