"""Finding where quotes stand in a text.

The search is in the text's letters alone, where spacing, hyphens and marks make no difference. Only the few places that
it turns up are read as words. No call takes long, so on a thread it leaves the event loop free.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from fanfold.documents.wording import (
    FEWEST_WORDS,
    WORDS_FOR_ONE_DROPPED,
    Likeness,
    Word,
    is_torn,
    letters,
    likeness,
    rejoined,
    words,
)

_PIECE, _BLOCK, _MARGIN = 65_536, 256, 48
# A quote that shares _GRAM + _STRIDE - 1 letters in a row with the text is sure to be noticed there.
_GRAM, _STRIDE = 8, 4
_MOST_VOTES, _MOST_SCORED, _MOST_READ, _MOST_REPEATS = 500, 40, 4, 200
_LONGEST_CLOSE = 10_000

_NOT_WORDS = re.compile(
    r"\[(?:(?P<page>Page|Slide) \d+|Page (?:header|footer): [^\]\n]{0,300}|\^\w{1,20})\]|\]\([^\s()]{1,2000}\)"
    r"|</?(?:br|su[bp]|[biu]|em|strong|ins|mark) ?/?>"
)
_DIGITS = re.compile(r"\d+")
_SAME_MARKS = str.maketrans("“”„«»‘’‚'–—‑", '"""""""""---')


class Passage(NamedTuple):
    match: Likeness
    start: int
    end: int


def _blanked(text: str) -> str:
    """With spaces for page markers, the targets of links and the like, so that offsets hold."""
    pieces, start = [], 0
    while start < len(text):
        end = text.find("\n", start + _PIECE, start + 2 * _PIECE)
        end = start + 2 * _PIECE if end < 0 else end
        pieces.append(
            _NOT_WORDS.sub(lambda found: ("\f" if found["page"] else "").ljust(len(found[0])), text[start:end])
        )
        start = end
    return "".join(pieces)


class _Text:
    def __init__(self, text: str) -> None:
        self.text = _blanked(text)
        blocks = [letters(self.text[start : start + _BLOCK]) for start in range(0, len(text), _BLOCK)]
        self.letters = "".join(blocks)
        self._before = [0, *itertools.accumulate(map(len, blocks))]

    def offset(self, letter: int) -> int:
        """Of the character that a letter comes from."""
        if letter >= len(self.letters):
            return len(self.text)
        block = bisect.bisect_right(self._before, max(letter, 0)) - 1
        start, wanted = block * _BLOCK, letter - self._before[block]
        return start + bisect.bisect_right(range(_BLOCK), wanted, key=lambda at: self._count(start, start + at + 1))

    def letters_before(self, offset: int) -> int:
        offset = min(offset, len(self.text))
        return self._before[offset // _BLOCK] + self._count(offset - offset % _BLOCK, offset)

    def _count(self, start: int, end: int) -> int:
        return len(letters(self.text[start:end]))


# The records that one row is exploded into all quote the same text.
_prepared = lru_cache(maxsize=2)(_Text)


class _Quote:
    def __init__(self, quote: str) -> None:
        self.text = _blanked(quote).strip()
        self.letters = letters(self.text)
        self.words = words(self.text, 0, len(self.text))

    @property
    def grams(self) -> list[str]:
        return [self.letters[at : at + _GRAM] for at in range(min(len(self.letters), _LONGEST_CLOSE) - _GRAM + 1)]


class Finder:
    """For the quotes of one answer, which are asked for in their order."""

    def __init__(self, text: str, quotes: Sequence[str]) -> None:
        self._text = _prepared(text)
        self._quotes = {quote: _Quote(quote) for quote in quotes}
        self._taken: set[tuple[int, int]] = set()
        self._previous = 0

    def find(self, quote: str, within: Sequence[int] | None = None) -> Passage | None:
        """`within` is the part of the text that the model was reading, which is tried first."""
        wanted, text = self._quotes[quote], self._text
        if not (wanted.letters and wanted.words):
            return None
        parts = [(text.letters_before(within[0]), text.letters_before(within[1]))] if within else []
        for low, high in [*parts, (0, len(text.letters))]:
            found = self._first_free(self._same_letters(wanted, low, high))
            if found := found or self._first_free(self._similar(wanted, low, high)):
                self._taken.add(found[1:])
                self._previous = text.letters_before(found.start)
                return found
        return None

    def _first_free(self, passages: Iterator[Passage]) -> Passage | None:
        """Words that a text repeats, and an answer too, are given one place after another."""
        first = None
        for passage in passages:
            if passage[1:] not in self._taken:
                return passage
            first = first or passage
        return first

    def _occurrences(self, wanted: str, low: int, high: int) -> Iterator[int]:
        """From the previous quote on, and then those before it."""
        middle = min(max(self._previous, low), high)
        for start, end in ((middle, high), (low, min(middle + len(wanted) - 1, high))):
            while (start := self._text.letters.find(wanted, start, end)) >= 0:
                yield start
                start += 1

    def _same_letters(self, quote: _Quote, low: int, high: int) -> Iterator[Passage]:
        text, close = self._text, []
        lettered = [at for at, word in enumerate(quote.words) if word.kind != "sign"] or [0]
        for at in itertools.islice(self._occurrences(quote.letters, low, high), _MOST_REPEATS):
            start, last = text.offset(at), text.offset(at + len(quote.letters) - 1)
            near = words(text.text, start - _MARGIN, last + _MARGIN)
            if not (inside := [index for index, word in enumerate(near) if word.end > start and word.start <= last]):
                continue
            # A sign such as $ has no letters.
            stands = near[max(inside[0] - lettered[0], 0) : inside[-1] + len(quote.words) - lettered[-1]]
            if (match := self._likeness(quote, stands)) == "exact":
                yield self._passage(match, quote, stands)
            elif match:
                close.append(self._passage(match, quote, stands))
        yield from close

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Where the quotes' grams stand, from one pass over the text."""
        places: dict[str, list[int]] = {gram: [] for quote in self._quotes.values() for gram in quote.grams}
        text = self._text.letters
        for at in range(0, len(text), _STRIDE):
            if (gram := text[at : at + _GRAM]) in places:
                places[gram].append(at)
        return places

    def _starts_by_part(self, quote: _Quote, parts: int, low: int, high: int) -> list[int]:
        return [
            place - start
            for start, end in itertools.pairwise(len(quote.letters) * part // parts for part in range(parts + 1))
            for place in itertools.islice(self._occurrences(quote.letters[start:end], low, high), _MOST_VOTES)
        ]

    def _likely_starts(self, quote: _Quote, low: int, high: int) -> list[int]:
        size = len(quote.letters)
        if size < 2 * (_GRAM + _STRIDE):
            # A dropped word leaves one half whole.
            return self._starts_by_part(quote, 2, low, high) or self._starts_by_part(quote, 3, low, high)
        votes: defaultdict[int, float] = defaultdict(float)
        left = _MOST_VOTES
        for at, places in sorted(enumerate(map(self._places.__getitem__, quote.grams)), key=lambda each: len(each[1])):
            first = bisect.bisect_left(places, low)
            some = places[first : min(bisect.bisect_left(places, high), first + left)]
            for place in some:
                votes[place - at] += 1 / len(places)
            if not (left := left - len(some)):
                break
        starts = sorted(votes, key=votes.__getitem__, reverse=True)[:_MOST_SCORED]
        return starts or self._starts_by_part(quote, min(size // 5, 8), low, high)

    def _similar(self, quote: _Quote, low: int, high: int) -> Iterator[Passage]:
        from rapidfuzz.distance import LCSseq

        text, size = self._text, len(quote.letters)
        if len(quote.words) < FEWEST_WORDS or size > _LONGEST_CLOSE:
            return
        slack = size // 2 + min(size, _MARGIN // 2)

        numbers = set(_DIGITS.findall(quote.letters))

        def rank(start: int) -> tuple[int, int, bool, int]:
            near = text.letters[max(start - slack, 0) : start + size + slack]
            lacking = len(numbers.difference(_DIGITS.findall(near))) if numbers else 0
            return -LCSseq.similarity(quote.letters, near), lacking, start + slack < self._previous, start

        read: list[int] = []
        for unshared, _, _, start in sorted(map(rank, self._likely_starts(quote, low, high))):
            if len(read) == _MOST_READ or -unshared < size * 0.8:
                return
            if all(abs(start - other) > size // 2 for other in read):
                read.append(start)
                near = words(text.text, text.offset(start - slack) - _MARGIN, text.offset(start + size + slack))
                for stands in _spans(quote.words, rejoined(near, quote.words)):
                    if match := self._likeness(quote, stands):
                        yield self._passage(match, quote, stands)
                        break

    def _likeness(self, quote: _Quote, stands: Sequence[Word]) -> Likeness | None:
        match = likeness(quote.words, stands)
        return None if match and is_torn(self._text.text, stands) else match

    def _passage(self, match: Likeness, quote: _Quote, stands: Sequence[Word]) -> Passage:
        """With the punctuation at either end that the quote has too."""
        text, start, end = self._text.text, stands[0].start, stands[-1].end
        before, after = quote.text[: quote.words[0].start], quote.text[quote.words[-1].end :]
        start -= _shared(before[::-1], text[max(start - len(before) - 4, 0) : start][::-1])
        return Passage(match, start, end + _shared(after, text[end : end + len(after) + 4]))


def _shared(said: str, stands: str) -> int:
    """How far `stands` has the same punctuation, past any marks of emphasis."""
    length, stands = 0, stands.translate(_SAME_MARKS)
    for mark in said.translate(_SAME_MARKS):
        if found := re.match(rf"[*_`\\]*?{re.escape(mark)}", stands[length:]):
            length += found.end()
    return len(stands[:length].rstrip())


def _spans(quote: Sequence[Word], near: Sequence[Word]) -> list[Sequence[Word]]:
    """The few runs of words that begin and end as the quote does and are most like it."""
    from rapidfuzz.distance import Indel

    said, texts = [word.text for word in quote], [word.text for word in near]
    starts = [at for at, text in enumerate(texts) if text.startswith(said[0]) or said[0].startswith(text)]
    ends = [at + 1 for at, text in enumerate(texts) if text.endswith(said[-1]) or said[-1].endswith(text)]
    most = len(said) // WORDS_FOR_ONE_DROPPED + 4
    spans = [(start, end) for start in starts for end in ends if start < end and abs(end - start - len(said)) <= most]
    spans = sorted(spans, key=lambda span: abs(span[1] - span[0] - len(said)))[:_MOST_REPEATS]
    spans.sort(key=lambda span: Indel.distance(said, texts[span[0] : span[1]]))
    return [near[start:end] for start, end in spans[:_MOST_READ]]
