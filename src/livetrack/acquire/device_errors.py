"""Conversion of driver exceptions, whose types vary with the adapter, to `DeviceError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from livetrack.errors import DeviceError, InputError


@contextmanager
def wrap_device_errors(operation: str, remedy: str) -> Iterator[None]:
    """Raise any exception of the block as a `DeviceError`, unless it is an `InputError` already.

    The block is to contain only calls to devices, so that a bug is not reported as a device fault.

    Args:
        operation: Verb phrase that follows "Cannot", such as "start the camera".
        remedy: Imperative clause that ends the message.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise DeviceError(f"Cannot {operation}: {format_error(error)}; {remedy}.") from error


def format_error(error: Exception) -> str:
    """Return an exception's message on one line and without a full stop, for use in a sentence."""
    message = (error.strerror if isinstance(error, OSError) else None) or str(error)
    return " ".join(message.split()).rstrip(".") or type(error).__name__
