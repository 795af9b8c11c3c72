"""One exception for each of psd's exit statuses."""

import contextlib
import signal
import sys
from typing import Iterator


class Error(Exception):
    """`status` is what psd's own programs would exit with."""

    status = 1


class FailedError(Error):
    """The job failed: it diverged, was aborted, or could not be stored."""


class InvalidError(Error, ValueError):
    """A bad argument or cluster file, or a call out of order."""

    status = 2


class ClosedError(InvalidError):
    """The client is closed, or belongs to the process that this one was forked from."""


class EvaluatorExit(InvalidError, SystemExit):
    """TF_CONFIG names an evaluator, which has no training to do. Uncaught, it exits with 0."""

    status = 0

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = 0


class DeadlineError(Error):
    """A deadline passed; the message names who was missing."""

    status = 3


class RefusedError(Error):
    """Wrong job, key, settings, model, version or task index."""

    status = 4


ERROR_BY_STATUS = {kind.status: kind
                   for kind in (FailedError, InvalidError, DeadlineError, RefusedError)}


def error_from(status: int, message: str) -> Error:
    """libpsd has no status for an evaluator, whose other mistakes must stay errors."""
    if status == InvalidError.status and message.startswith("TF_CONFIG names an evaluator"):
        return EvaluatorExit(message)
    return ERROR_BY_STATUS[status](message)


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends the script as psd-worker would: one line and the error's status, or 130 on Ctrl-C.

    Use it in a `with` statement or as a decorator.
    """
    try:
        yield
    except Error as error:
        print(f"psd_client: {'error: ' if error.status else ''}{error}", file=sys.stderr)
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
