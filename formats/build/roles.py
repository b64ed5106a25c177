"""What a region is to the weave. Its kernels hold these numbers, so touch weave.py after a change."""

import numpy as np
from numpy.typing import NDArray

NATIVE = 0  # Has a frame on the machine's stack.
NAMED = 1  # Has none: it hangs from whatever was open.
INTERPRETED = 2  # Has one only where Python's stack was read, and hides the interpreter's frames.
WRAPPED = 3  # Takes the place of a WRAPPER frame, or else hangs like a NAMED one.
RUNTIME = 4  # OpenMP's. Hidden where it only leads to a WRAPPER frame, so that all of a team look alike.
INTERPRETER = 5
EVALUATOR = 6  # The interpreter's function that runs bytecode.
WRAPPER = 7  # Is never shown.

Roles = NDArray[np.int8]
