"""A run's clock and its progress bar."""

import time

from tqdm import tqdm

from nanocot.process import RANK


class Meter:
    def __init__(self) -> None:
        self.bar = tqdm(disable=True)
        self.step_started = time.perf_counter()
        self.saved = time.perf_counter()

    def open_bar(self, first: int, last: int) -> None:
        disable = RANK > 0 or None  # None: only a terminal gets one, as it would bury a notebook or a log file
        self.bar = tqdm(total=last, initial=first, disable=disable, leave=False, mininterval=0.5)

    def show(self, terms: dict[str, float], phase: str) -> None:
        self.bar.set_description(phase, refresh=False)
        self.bar.set_postfix({name: f"{value:.3f}" for name, value in terms.items()}, refresh=False)

    def start_step(self) -> None:
        self.step_started = time.perf_counter()

    def end_step(self) -> float:
        """Gives the seconds that it took."""
        self.bar.update()
        return time.perf_counter() - self.step_started

    def note_save(self) -> None:
        self.saved = time.perf_counter()

    def since_saved(self) -> float:
        return time.perf_counter() - self.saved
