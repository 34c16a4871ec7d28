"""95% intervals that keep their promise with few rows, and with almost no errors."""

from __future__ import annotations

import math

_TAIL, _Z = 0.025, 1.96
# (1.96 + 0.84)², for 80% power at the 5% level.
_POWER = 7.85
# Bonett and Price's interval alone covers as little as 93% when one run wins every row on which the two differ.
_WIDER_BY_ROWS = 0.75


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Clopper and Pearson's. The shorter ones, such as Wilson's, cover some shares less often than they claim."""
    return _least_share(count, total), 1 - _least_share(total - count, total)


def _least_share(count: int, total: int) -> float:
    low, high = 0.0, count / total
    for _ in range(50 if count else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_of_at_least(count, total, middle) < _TAIL else (low, middle)
    return low


def _chance_of_at_least(count: int, total: int, share: float) -> float:
    """The share is below count / total, so the binomial's terms only fall."""
    ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
    chance = term = math.exp(ways + count * math.log(share) + (total - count) * math.log1p(-share))
    for each in range(count, total):
        term *= (total - each) / (each + 1) * share / (1 - share)
        if term <= chance * 1e-14:
            break
        chance += term
    return chance


def difference_interval(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's, for paired rows of which some are right only in the second run and some only in the first."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    margin = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2)) + _WIDER_BY_ROWS / (total + 2)
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)


def rows_to_decide(gained: int, lost: int, total: int) -> int | None:
    """About how many rows would show a difference of the size that was seen."""
    return None if gained == lost else math.ceil(_POWER * (gained + lost) * total / (gained - lost) ** 2)
