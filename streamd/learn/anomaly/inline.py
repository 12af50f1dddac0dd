"""How the parts of the detector's one kernel are marked, and the arithmetic that they share."""

from typing import cast

from numba.extending import register_jitable

from streamd.compiled import Function

# Code that allocates nothing need not count references, which would cost more than the mathematics.
OPTIONS = {"_nrt": False, "error_model": "numpy"}


def hot(function: Function) -> Function:
    """A part of an `uncounted` kernel that runs on most events. Called from Python, it is plain Python."""
    return cast(Function, register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function))


def cold(function: Function) -> Function:
    """As `hot`, for a part that runs now and then."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True, **OPTIONS)(function))


@hot
def larger(one: float, other: float) -> float:
    """One instruction, where `max` takes several to pass NaN on. It gives `one` if either is NaN."""
    return other if other > one else one


@hot
def smaller(one: float, other: float) -> float:
    return other if other < one else one


@hot
def clip(value: float, bound: float) -> float:
    return smaller(larger(value, -bound), bound)
