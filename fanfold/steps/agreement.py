"""The test behind a cascade's promise: how many of the cheap model's surest answers may stand.

After BARGAIN (arXiv 2509.02896), with the betting bound of Waudby-Smith and Ramdas (arXiv 2010.09686) for sampling
without replacement. Candidates are tested from small to large until one fails, so each may use the whole risk.
"""

from __future__ import annotations

import bisect
import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NO_DRAFT = 2**63 - 1
"""The rank of a record that the cheap model has failed."""
_CANDIDATES = 20


def rank(confidence: float, tie_break: int) -> int:
    """Lower is surer. `tie_break` is 32 random bits."""
    # The bits of a positive float are in its own order, and tell 0.99999 from 0.999999.
    return int.from_bytes(struct.pack(">f", max(0.0, 1.0 - confidence))) << 32 | tie_break


class Candidate(NamedTuple):
    bound: int
    """The drafts of a lower rank would stand."""
    size: int
    visits: Sequence[int]
    """The drafts of its first records in the drawn order. Duplicates have the same one."""


class Verdict(NamedTuple):
    bound: int
    wanted: list[int]
    """The drafts to check next. With none, the test is over."""


class Promise(NamedTuple):
    agreement: float
    confidence: float

    @property
    def fewest_records(self) -> int:
        """With fewer, even a model that always agrees would have over a third of its answers checked."""
        return math.ceil(3 * math.log(1 - self.confidence) / math.log(self.agreement))

    def candidates(self, ranks: Sequence[int], drawn: Sequence[int]) -> list[Candidate]:
        """`drawn` has each record's draft, as a place in `ranks`, in a random order that owes nothing to them."""
        ranked, total = sorted(ranks[draft] for draft in drawn), len(drawn)
        most_visits = max(min(max(total // _CANDIDATES, 50), 400), self.fewest_records)
        cuts = (total * step // _CANDIDATES for step in range(1, _CANDIDATES))
        found = []
        for bound in dict.fromkeys([*(ranked[cut] for cut in cuts), NO_DRAFT]):
            visits = itertools.islice((draft for draft in drawn if ranks[draft] < bound), most_visits)
            found.append(Candidate(bound, bisect.bisect_left(ranked, bound), list(visits)))
        return found

    def verdict(self, candidates: Sequence[Candidate], total: int, agrees: Mapping[int, bool]) -> Verdict:
        """As far as the drafts that are checked so far allow."""
        allowance, bound = math.floor((1 - self.agreement) * total + 1e-9), 0
        for candidate in candidates:
            passes = candidate.size <= allowance or self._passes(candidate, allowance, agrees)
            if passes is None:
                unchecked = dict.fromkeys(draft for draft in candidate.visits if draft not in agrees)
                # Larger rounds end sooner, but check drafts that the test turns out not to need.
                return Verdict(bound, list(unchecked)[: min(max(total // 500, 3), 100)])
            if not passes:
                break
            bound = candidate.bound
        return Verdict(bound, [])

    def _passes(self, candidate: Candidate, allowance: int, agrees: Mapping[int, bool]) -> bool | None:
        """A bet against the candidate's having more disagreements than are allowed. None if it needs more checks."""
        size, risk = candidate.size, 1 - self.confidence
        most_if_bad, wealth, agreed = size - allowance - 1, 1.0, 0
        for count, draft in enumerate(candidate.visits, 1):
            rest_if_bad = (most_if_bad - agreed) / (size - count + 1)
            if rest_if_bad >= 1:
                return False
            if (agreement := agrees.get(draft)) is None:
                return None
            if rest_if_bad > 0:
                mean = (agreed + 0.5) / count
                bet = math.sqrt(2 * math.log(2 / risk) / (mean * (1 - mean) * count * math.log(count + 1)))
                wealth *= 1 + min(0.75 / rest_if_bad, bet) * (agreement - rest_if_bad)
            agreed += agreement
            if agreed > most_if_bad or wealth >= 1 / risk:
                return True
            # Giving up is always safe, and saves the checks of a candidate that looks bad.
            if count >= 50 and count % 10 == 0 and agreed / count < most_if_bad / size:
                return False
        return False
