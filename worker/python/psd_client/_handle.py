"""Makes a `psd *` safe to hold in Python: against signals, threads, fork and use after close."""

import ctypes
import functools
import logging
import os
import syslog
import threading
from typing import Any, Callable, Generator, Optional, TypeVar

from . import _library
from ._errors import ERROR_BY_STATUS, ClosedError, InvalidError, error_from
from ._library import library

T = TypeVar("T")

LEVEL_BY_PRIORITY = {syslog.LOG_WARNING: logging.WARNING, syslog.LOG_NOTICE: logging.INFO,
                     syslog.LOG_INFO: logging.INFO, syslog.LOG_DEBUG: logging.DEBUG}

logger = logging.getLogger("psd_client")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def log(priority: int, line: str) -> None:
    """Python's last resort hides all but warnings, and a wait must never be silent."""
    level = LEVEL_BY_PRIORITY.get(priority, logging.ERROR)
    if logger.hasHandlers():
        logger.log(level, "%s", line)
    elif logger.isEnabledFor(level):
        prefix = "psd_client: warning:" if level == logging.WARNING else "psd_client:"
        logging.StreamHandler().handle(logging.makeLogRecord({"msg": f"{prefix} {line}"}))


class Warnings:
    """Says each kind of thing once, though a loop repeats it."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, kind: str, line: str) -> None:
        if kind not in self._given:
            self._given.add(kind)
            log(syslog.LOG_WARNING, line)


class Callbacks:
    """libpsd's two callbacks, which keep any exception for the caller.

    During a wait, Python can run a signal handler only inside a callback, and ctypes discards what
    a callback raises. A `try` in a function would not do: pending handlers run on entry, before
    its first statement. So each callback resumes a generator that is already inside its `try`,
    with no Python code on the way there.
    """

    def __init__(self) -> None:
        self.closing = False
        self.raised: Optional[BaseException] = None
        receiver = self._receive()
        next(receiver)
        self.interrupted = _library.InterruptedCallback(receiver.send)
        # max() is a builtin that passes each of several arguments to a function.
        self.log = _library.LogCallback(functools.partial(max, key=receiver.send))

    def _receive(self) -> Generator[bool, object, None]:
        priority: int = syslog.LOG_INFO
        while True:
            try:
                while True:
                    argument = yield self.closing or self.raised is not None
                    if isinstance(argument, int):
                        priority = argument
                    elif isinstance(argument, bytes):
                        log(priority, argument.decode(errors="replace"))
            except GeneratorExit:
                return
            except BaseException as error:
                self.raised = error


class Handle:
    def __init__(self, options: _library.Options) -> None:
        self._pointer = ctypes.c_void_p()
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._in_call = False
        self._lent: list[object] = []
        self._callbacks = Callbacks()
        options.log, options.interrupted = self._callbacks.log, self._callbacks.interrupted
        self._close = library().psd_close
        try:
            self.check(library().psd_open(options, self._pointer))
        except BaseException:
            self.close()
            raise

    def __del__(self) -> None:
        if self._pointer:
            self.close()

    def lend(self, owner: object) -> None:
        """Keeps alive, until the handle is closed, memory that libpsd does not copy."""
        self._lent.append(owner)

    def use(self, function: Callable[[ctypes.c_void_p], T]) -> T:
        """Runs `function` on the pointer, which nothing else uses or frees meanwhile."""
        if os.getpid() != self._pid:
            raise ClosedError("a client does not survive fork(); open a new one in the child")
        with self._lock:
            if self._callbacks.closing:
                raise ClosedError("the client is closed")
            if self._in_call:
                raise InvalidError("the client is in the middle of a call; a signal or log handler "
                                   "may only close it")
            try:
                self._in_call = True
                return function(self._pointer)
            finally:
                self._in_call = False
                raised, self._callbacks.raised = self._callbacks.raised, None
                if self._callbacks.closing:
                    self.close()
                if raised is not None:
                    raise raised from None

    def check(self, status: int) -> None:
        """Raises what a status stands for. Call it inside use()."""
        if status in ERROR_BY_STATUS:
            message = library().psd_error(self._pointer).decode(errors="replace")
            raise error_from(status, message)
        if status != 0:  # Interrupted. If an exception did that, use() raises it instead.
            raise ClosedError("the client was closed during a wait")

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        self.use(lambda pointer: self.check(function(pointer, *arguments)))

    def close(self) -> None:
        """Ends any wait first. In a forked child it does nothing, as the job is the parent's."""
        if os.getpid() != self._pid:
            return
        self._callbacks.closing = True
        with self._lock:
            if not self._in_call:  # Else this is a handler inside that call, which closes later.
                pointer, self._pointer = self._pointer, ctypes.c_void_p()
                self._close(pointer)
                self._lent.clear()
