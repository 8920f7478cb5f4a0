"""How far one system scores above another on the same rows, in points, with 95% intervals."""

import math
from dataclasses import dataclass

import numpy as np

from nanocot.scores.metrics import Z

Interval = tuple[float, float]


@dataclass
class Difference:
    mean: float
    over_rows: Interval  # for these trained models, on other such rows
    over_rows_and_seeds: Interval | None  # for other seeds too. It takes two seeds on each side


def difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """Ours minus theirs. Each is [seeds, rows], with scores from 0 to 1; their numbers of seeds may differ."""
    by_row = ours.mean(0) - theirs.mean(0)
    centre, row_margin = centre_and_margin(by_row)

    over_rows_and_seeds = None
    if min(len(ours), len(theirs)) > 1:
        # Each margin has its own quantile, and they add in squares. That errs on the wide side.
        margin = math.hypot(row_margin, seed_margin(ours), seed_margin(theirs))
        over_rows_and_seeds = in_points(centre, margin)
    return Difference(100 * by_row.mean(), in_points(centre, row_margin), over_rows_and_seeds)


def centre_and_margin(by_row: np.ndarray) -> tuple[float, float]:
    """The normal interval, after adding one row that each side wins. So it keeps a width when all rows agree.

    On rows that are right or wrong, this is Bonett and Price's adjusted Wald interval. On others, the added rows are
    won by the largest difference seen. The more rows tie, the less that says, so it is at least their share.
    """
    share_of_ties = np.mean(by_row == 0)
    lead = max(np.abs(by_row).max(), share_of_ties)
    padded = np.append(by_row, [lead, -lead])
    return padded.mean(), Z * padded.std() / math.sqrt(len(padded))


def seed_margin(scores: np.ndarray) -> float:
    """Of Student's interval for the mean over seeds."""
    by_seed = scores.mean(1)
    seeds = len(by_seed)
    return student_t(seeds - 1) * by_seed.std(ddof=1) / math.sqrt(seeds)


def student_t(degrees: int) -> float:
    """The t within which 95% lies. With t = sqrt(degrees) tan(a), the angle's density is cos(a)^(degrees - 1)."""
    edges = np.linspace(0, math.pi / 2, 10_001)
    middles = (edges[:-1] + edges[1:]) / 2
    mass = np.cumsum(np.cos(middles) ** (degrees - 1))
    angle = np.interp(0.95 * mass[-1], mass, edges[1:])
    return math.sqrt(degrees) * math.tan(angle)


def in_points(centre: float, margin: float) -> Interval:
    low = max(centre - margin, -1)
    high = min(centre + margin, 1)
    return 100 * low, 100 * high
