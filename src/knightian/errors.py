"""The three ways that a call can fail. Each message names the cause and a remedy."""


class KnightianError(Exception):
    """Base class of every error that this package raises on purpose."""


class InputError(KnightianError, ValueError):
    """The problem, a file or an argument is not valid."""


class BreakdownError(KnightianError):
    """The adversary can make the value as bad as it likes: it is −∞."""


class ConvergenceError(KnightianError):
    """There is no optimum, or the tolerance is out of reach."""
