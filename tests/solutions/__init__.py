"""What students might write, a file for each assignment. Each function is handed the real one, and takes its place."""

from collections.abc import Callable
from dataclasses import dataclass

WRONG = []
RIGHT = []


@dataclass
class Solution:
    owner: object  # the module or the class
    function: str
    code: Callable
    check: str = ""  # of a wrong one: a check that has to notice
    cause: str = ""  # and words that its hint has to have

    @property
    def assignment(self):
        return self.code.__module__.removeprefix("solutions.")

    def __str__(self):
        return f"{self.assignment}-{self.function}-{self.code.__name__}"


def wrong(owner, function, check, cause):
    def note(code):
        WRONG.append(Solution(owner, function, code, check, cause))
        return code

    return note


def right(owner, function):
    def note(code):
        RIGHT.append(Solution(owner, function, code))
        return code

    return note
