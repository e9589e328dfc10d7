"""Means and ratios with their 95% intervals. Speeds vary by a factor, so all is worked out on logarithms."""

import math
import statistics
from typing import NamedTuple

# Student's t, by the number of values.
T_FACTORS = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}
FEWEST, MOST = min(T_FACTORS), max(T_FACTORS)


class Estimate(NamedTuple):
    value: float
    # As a share of the value.
    margin: float

    def __str__(self):
        return f"{self.value:.3g}" + (f" ±{self.margin:.0%}" if math.isfinite(self.margin) else "")


def mean(values):
    logs = [math.log(value) for value in values]
    if len(logs) < FEWEST:
        return Estimate(math.exp(statistics.fmean(logs)), math.inf)
    margin = T_FACTORS[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    return Estimate(math.exp(statistics.fmean(logs)), math.expm1(margin))


def ratio(ones, others):
    """Round by round, so that what slowed the whole machine for a while cancels out."""
    return mean([one / other for one, other in zip(ones, others, strict=False)])
