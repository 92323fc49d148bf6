"""Hear every Ctrl-C.

Python raises `KeyboardInterrupt` in whatever code the main thread runs next, and discards it if
that is a finaliser or a callback of the garbage collector. JAX has such a callback.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def hearing_interrupts() -> Iterator[Callable[[], None]]:
    """Give a function that raises an interrupt again if it was discarded. Leaving calls it too."""
    raised: list[BaseException] = []
    usual: Any = signal.getsignal(signal.SIGINT)

    def note(*arguments: Any) -> None:
        try:
            usual(*arguments)
        except BaseException as error:
            raised.append(error)
            raise

    def check() -> None:
        if raised:
            raise raised.pop()

    can_hear = callable(usual) and threading.current_thread() is threading.main_thread()
    if can_hear:
        signal.signal(signal.SIGINT, note)
    try:
        yield check
    finally:
        if can_hear:
            signal.signal(signal.SIGINT, usual)
    check()
