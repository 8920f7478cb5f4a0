"""Ctrl-C and SIGTERM wait for the end of the step, so that the run can be saved whole."""

import signal
import threading
from typing import Any

from nanocot.process import WORLD, gather


class Interrupt:
    def __init__(self) -> None:
        self.received = False  # by this process
        self.agreed = False  # all processes know of it, and will stop after the same step
        self.old_handlers: dict[signal.Signals, Any] = {}

    def defer(self) -> None:
        """Note the signals, in place of dying of them. Only the main thread gets any."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.old_handlers[number] = signal.signal(number, self.receive)

    def stop_deferring(self) -> None:
        while self.old_handlers:
            signal.signal(*self.old_handlers.popitem())

    def receive(self, number: int, frame: object) -> None:
        if self.received and WORLD == 1:  # torchrun passes a signal on, so there a second one says nothing
            raise KeyboardInterrupt
        self.received = True

    def tell_the_others(self) -> None:
        self.agreed = any(gather(self.received))
