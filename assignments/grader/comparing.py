"""Find the first place where a check's result differs from the expected one. Both are plain lists and numbers."""

import math
from dataclasses import dataclass, replace
from typing import Any


@dataclass
class Difference:
    got: str
    wanted: str
    keys: tuple[str, ...] = ()  # those that lead to the place, from the outside in


def difference(got: Any, wanted: Any, tolerance: float) -> Difference | None:
    if isinstance(wanted, dict) and isinstance(got, dict):
        return difference_of_dicts(got, wanted, tolerance)
    if isinstance(wanted, list) and isinstance(got, list):
        return difference_of_lists(got, wanted, tolerance)
    if isinstance(wanted, float) and isinstance(got, int | float):
        same = math.isclose(got, wanted, rel_tol=tolerance, abs_tol=tolerance / 10)
    else:
        same = got == wanted
    return None if same else Difference(in_short(got), in_short(wanted))


def difference_of_dicts(got: dict, wanted: dict, tolerance: float) -> Difference | None:
    for key in wanted:
        if key not in got:
            return Difference("nothing", in_short(wanted[key]), (key,))
        found = difference(got[key], wanted[key], tolerance)
        if found:
            return replace(found, keys=(key, *found.keys))
    for key in got:
        if key not in wanted:
            return Difference(in_short(got[key]), "nothing", (key,))
    return None


def difference_of_lists(got: list, wanted: list, tolerance: float) -> Difference | None:
    if len(got) != len(wanted):
        return Difference(in_short(got), in_short(wanted))
    for got_item, wanted_item in zip(got, wanted, strict=True):
        found = difference(got_item, wanted_item, tolerance)
        if found:
            return found
    return None


def in_short(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} items"
    if isinstance(value, float):
        return f"{value:.5g}"
    return f"{value!r:.60}"
