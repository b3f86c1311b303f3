"""The one exception that users meet, and the translation of other libraries' failures into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic import ValidationError

# torch has a type for CUDA only: on the CPU and on MPS it raises a plain RuntimeError.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)


class Error(Exception):
    """A failure that a user can cause. The message names the cause and the way out.

    Examples
    --------
    >>> try:
    ...     ttt.Region.box(0, 0, 0, 10)
    ... except ttt.Error as error:
    ...     print(error)
    A region of 0 × 10 px has no area: give a positive width and height.
    """


def option_name(keyword: str) -> str:
    """A setting as the user gives it: --class-map on the command line, and class_map= in Python."""
    return f"--{keyword.replace('_', '-')}" if on_command_line.get() else f"{keyword}="


def option_with(keyword: str, value: object) -> str:
    """Write a setting and its value as the user gives them: --task rsp, or task='rsp' in Python."""
    if not on_command_line.get():
        return f"{option_name(keyword)}{value!r}"
    return option_name(keyword) if value is True else f"{option_name(keyword)} {value}"


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_PHRASES):
            raise Error("Ran out of memory: choose a smaller region or batch size, or close other programs.") from error
        raise


@contextmanager
def explaining_invalid(subject: str) -> Iterator[None]:
    """Turn pydantic's report on `subject` into one sentence."""
    try:
        yield
    except ValidationError as error:
        problems = [
            ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
            for problem in error.errors()
        ]
        raise Error(f"{subject} cannot be used ({'; '.join(problems)}).") from error
