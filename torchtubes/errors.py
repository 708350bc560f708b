"""Errors that a user can act on. The command line prints them as one message, with no traceback."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class TorchtubesError(Exception):
    """Base of every error whose message names the cause and the remedy."""


class InputError(TorchtubesError, ValueError):
    """A file, tensor or option cannot be used as given."""


class DamagedFrameError(InputError):
    """One frame of a video cannot be read intact."""


class FileInUseError(TorchtubesError, PermissionError):
    """One file cannot be replaced, though its folder can be written."""


class DeviceError(TorchtubesError, RuntimeError):
    """A GPU is present, but PyTorch cannot run on it."""


class WeightsError(TorchtubesError, RuntimeError):
    """A network's weights are missing or unreadable."""


class MissingWeightsError(WeightsError):
    """Its arguments are the cause and the remedy, which depends on the command."""

    def __str__(self) -> str:
        return " ".join(self.args)


class NotFiniteError(TorchtubesError, ArithmeticError):
    """A stage gave infinity or NaN, even in float32."""


def explain(error: Exception) -> str:
    """The message for a user. That of the operating system gains the remedy for a full disk."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if error.errno in DISK_FULL:
        return f"Cannot write to {error.filename or 'the disk'}: {error.strerror}. Make room, or write to another disk."
    return f"{error.filename}: {error.strerror}." if error.filename else str(error)
