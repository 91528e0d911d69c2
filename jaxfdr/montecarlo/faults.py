"""Carries an error out of compiled code, which cannot raise one.

A fault is a number for each replicate: 0, or the code of a message that was noted while tracing.
"""

import zlib

import jax.numpy as jnp
from jax import Array

from jaxfdr.core.errors import InputError

#: The counts path has filled its table. It outranks every other code, as the runner can mend it.
OUT_OF_ROOM = (1 << 31) - 1
_messages = {
    OUT_OF_ROOM: "A replicate needs more counts than the counts path has room for, as a penalised rule can "
    'when many scores lie near its cutoffs; use method="dense" or a smaller n.'
}


def fault(message: str, applies: Array) -> Array:
    """The code of `message` wherever it `applies`. It is the same in every process."""
    code = 1 + zlib.crc32(message.encode()) // 4
    _messages[code] = message
    return jnp.where(applies, jnp.int32(code), 0)


def raise_for(code: int) -> None:
    """Raises the error that `code` stands for, unless it is 0."""
    if code:
        raise InputError(_messages[int(code)])
