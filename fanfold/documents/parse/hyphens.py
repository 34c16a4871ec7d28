"""Words that are broken at a line's end. The hyphen of "indem-nity" goes, and that of "third-party" stays."""

from __future__ import annotations

import re

BREAK = "\ufffe"
"""Stands for a hyphen and the line end after it."""

_BROKEN = re.compile(rf"{BREAK}(\w*)(-?)")
_START = re.compile(r"(-?)(\w*)$")
_ALWAYS_APART = frozenset(("self", "non", "well", "half", "cross", "quasi", "semi", "anti", "multi", "vice", "all"))
# A short document has too few words to tell by, so the common halves of English compounds are added to its own.
_HALVES = """
    one two three four five six seven eight nine ten twenty thirty forty fifty sixty seventy eighty ninety first second
    third fourth last long short high low full part year month week day hour time term end large small real open free
    follow up on off out in by co cost tax duty risk decision making party known based related specific owned made wide
    scale level quality income class old new built friendly effective sharing profit state user source purpose site
    house life right left hand face front back top mid near far fixed rate price so called e mail pre post ex key value
    read write only run single double paid due date written agreed owner law employee employer employed market
    of the to and
"""


def mend_breaks(texts: list[str]) -> list[str]:
    """The document's other pages are the evidence for how it spells a word."""
    if not any(BREAK in text for text in texts):
        return texts
    tokens = {token for token in " ".join(texts).lower().split() if BREAK not in token}
    spelled = set(re.findall(r"\w+(?:-\w+)*", " ".join(tokens)))
    known = {*_HALVES.split(), *(half for word in spelled for half in word.split("-"))}

    def mended(broken: re.Match[str]) -> str:
        start = _START.search(broken.string, max(broken.start() - 40, 0), broken.start())
        assert start
        before, after = start[2], broken[1]
        left, right = before.lower(), after.lower()
        if not (before.isalpha() and after.isalpha()) or before.isupper() != after.isupper() or after.istitle():
            keeps = True
        elif f"{left}-{right}" in spelled or left + right in spelled:
            keeps = f"{left}-{right}" in spelled
        else:
            is_in_a_compound = bool(start[1] or broken[2]) and (left in known or right in known)
            keeps = is_in_a_compound or {left, right} <= known or (left in _ALWAYS_APART and len(right) > 4)
        return "-" * keeps + broken[0][1:]

    return [_BROKEN.sub(mended, text) for text in texts]
