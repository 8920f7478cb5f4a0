"""Run the checks in another process, and trust nothing about it: it may hang, die, or send anything at all."""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from .observing import MARK

SECONDS_TO_START = 300  # for Python and PyTorch to load
LONGEST_LINE = 2**20  # characters; a right solution's longest report has under 50,000
MOST_PRINTED = 2000  # characters that are kept for each check


@dataclass
class Limits:
    seconds: float  # for each check
    sandbox: list[str]  # a command that runs the words after it with fewer rights, or nothing


@dataclass
class Observation:
    """Of one check."""

    result: Any = None
    fault: str = ""  # why there is no result
    printed: str = ""


def observations(folder: Path, names: list[str], seed: int, files: list[str], limits: Limits) -> Iterator[Observation]:
    """One for each name. The checks share a process, and those after a hang or a crash get a new one."""
    waiting = list(names)
    while waiting:
        task = json.dumps({"names": waiting, "seed": seed, "files": files})
        python = [sys.executable, "-B", "-u", "-X", "utf8", "-m", "grader.observing", task]
        with closing(Observer([*limits.sandbox, *python], folder)) as observer:
            start = observer.next_observation(SECONDS_TO_START)
            if start.fault:
                raise ChildProcessError(f"the checks could not start Python and PyTorch\n{start.printed}")
            while waiting and not observer.lost:
                waiting.pop(0)
                yield observer.next_observation(limits.seconds)


class Observer:
    """A process of observing.py, as it is seen from outside."""

    def __init__(self, command: list[str], folder: Path):
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self.lost = False  # it hung or died, and will send no more
        self.printed = ""  # since its last report
        self.sent: SimpleQueue[Observation | None] = SimpleQueue()  # None: the end of its output
        Thread(target=self.read_output, daemon=True).start()

    def read_output(self) -> None:
        """All of it, so that printing never blocks the process. Only the start of what is printed is kept."""
        assert self.process.stdout
        with self.process.stdout as output:
            while line := output.readline(LONGEST_LINE):
                if line.startswith(MARK):
                    self.sent.put(parsed(line.removeprefix(MARK), self.printed))
                    self.printed = ""
                elif len(self.printed) <= MOST_PRINTED:
                    self.printed += line
        self.sent.put(None)

    def next_observation(self, seconds: float) -> Observation:
        try:
            observation = self.sent.get(timeout=seconds)
            if observation:
                return observation
            fault = cause_of_death(self.process.wait(seconds))
        except (Empty, subprocess.TimeoutExpired):
            fault = f"Your code was stopped after {seconds:g} seconds. Look for a loop that never ends."
        self.lost = True
        return Observation(fault=fault, printed=self.printed)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def parsed(line: str, printed: str) -> Observation:
    try:
        report = json.loads(line, parse_int=float)  # an int may be too large to compare with a float
    except (ValueError, RecursionError):
        report = None
    if not isinstance(report, dict):
        return Observation(fault="The result is far too large, or cannot be read.", printed=printed)
    return Observation(report.get("result"), str(report.get("fault", "")), printed)


def cause_of_death(status: int) -> str:
    if status < 0:
        return f"Python crashed or ran out of memory in your code ({signal.strsignal(-status)})."
    return f"Python ended in the middle of your code, with exit status {status}."
