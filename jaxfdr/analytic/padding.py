"""Arrays of a few fixed lengths, so that one compiled program serves many sizes."""

import math
from typing import Any

import numpy as np


def room_for(length: int, least: int) -> int:
    """A length to pad to. Few are in use, as each compiles."""
    return least * 8 ** max(0, math.ceil(math.log2(length / least) / 3))


def padded(values: Any, length: int) -> np.ndarray:
    """With zeros after the last axis, to this length."""
    longer = np.zeros((*values.shape[:-1], length), values.dtype)
    longer[..., : values.shape[-1]] = values
    return longer
