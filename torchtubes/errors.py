"""Errors that a user can act on. The command line prints them as one message, with no traceback."""


class TorchtubesError(Exception):
    """Base of every error whose message names the cause and the remedy."""


class InputError(TorchtubesError, ValueError):
    """A file, tensor or option cannot be used as given."""


class DamagedFrameError(InputError):
    """One frame of a video cannot be read intact."""


class DeviceError(TorchtubesError, RuntimeError):
    """A GPU is present, but PyTorch cannot run on it."""


class WeightsError(TorchtubesError, RuntimeError):
    """A network's weights are missing or unreadable."""


class NotFiniteError(TorchtubesError, ArithmeticError):
    """A stage gave infinity or NaN, even in float32."""
