"""Translate a JAX function of one run into LLVM IR that processes many runs, one in each lane.

A lane is an element of a SIMD vector on a CPU, and a thread on a GPU. The IR has no fast-math flags, fuses a
multiplication with an addition only where it says so explicitly, and sums in a fixed order. Results are therefore
identical in every bit for any lane count and on any device.
"""


class UnsupportedProgramError(Exception):
    """The function needs a primitive, a dtype or an amount of memory that the generator does not support."""
