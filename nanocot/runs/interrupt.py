"""Ctrl-C, SIGTERM and a closed terminal wait for the end of the step, so that the run can be saved whole."""

import signal
import threading
from typing import Any

from nanocot.process import WORLD, gather

SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]  # Windows has no SIGHUP


class Interrupt:
    def __init__(self) -> None:
        self.received = False  # by this process
        self.agreed = False  # all processes know of it, and will stop after the same step
        self.old_handlers: dict[signal.Signals, Any] = {}

    def defer(self) -> None:
        """Note the signals, in place of dying of them. Only the main thread gets any."""
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN or number.name != "SIGHUP":  # nohup has the last word
                    self.old_handlers[number] = signal.signal(number, self.receive)

    def stop_deferring(self) -> None:
        while self.old_handlers:
            signal.signal(*self.old_handlers.popitem())

    def receive(self, number: int, frame: object) -> None:
        insists = self.received and signal.Signals(number).name != "SIGHUP"  # a terminal and its shell each send one
        if insists and WORLD == 1:  # torchrun passes a signal on, so there a second one says nothing
            raise KeyboardInterrupt
        self.received = True

    def tell_the_others(self) -> None:
        self.agreed = any(gather(self.received))
