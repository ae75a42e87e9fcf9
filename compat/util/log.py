"""Standard `logging`, without its import on the quick path.

Importing `logging` takes about 7 ms of the 50 that a repeated check needs. Nobody can have set up a handler
without importing it, so until somebody has, messages are dropped.
"""

import sys
from typing import TYPE_CHECKING

from .secrets import masked

if TYPE_CHECKING:
    import logging

_INFO = 20  # logging.INFO


class Logger:
    """Forwards messages to the standard logger of the same name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._standard: logging.Logger | None = None

    def info(self, message: str, *args: object) -> None:
        """Log one step for `--verbose`. `args` fill the `%s` in `message`, as in `logging`."""
        if not self._standard:
            if "logging" not in sys.modules:
                return
            import logging  # waits, if another thread is still importing it

            self._standard = logging.getLogger(self._name)
        if self._standard.isEnabledFor(_INFO):
            self._standard.info("%s", masked(message % args), stacklevel=2)


def get_logger(name: str) -> Logger:
    """Return the logger for a module: `get_logger(__name__)`."""
    return Logger(name)
