"""The candidates of a `match`: the texts that share most rare character trigrams with another, by TF-IDF and cosine."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents.formats import missing_extra

MOST_TEXTS = 1_000_000
MOST_CHARACTERS = 50_000_000
"""Of all the texts in an index."""
COMPARED_CHARACTERS = 10_000
"""Only this much of the start of a text counts."""

_TEXTS_IN_A_BLOCK = 50
_VISITS_FOR_A_TEXT = 150_000
_SPARE_CANDIDATES = 50
_HASH_BITS = 20
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_PUNCTUATION = re.compile(r"[^\w\s]|_")


class Index:
    def __init__(self, texts: Sequence[str]) -> None:
        """Raises InputError past the limits, or if the extra `match` is not installed."""
        if problem := missing_extra("match"):
            raise InputError(problem)
        check_size(len(texts), sum(min(len(text), COMPARED_CHARACTERS) for text in texts))
        import numpy
        import scipy.sparse

        blocks = list(_trigram_blocks(texts or [""]))
        holders = numpy.zeros(1 << _HASH_BITS, numpy.float32)
        for block in blocks:
            numpy.add.at(holders, block.indices, numpy.float32(1))
        # From this table alone, so that a text's candidates do not depend on which others are looked up.
        self._rarity = numpy.log((1 + len(texts)) / (1 + holders)) + 1
        for block in blocks:
            block.data *= self._rarity[block.indices]
            rows = _rows(block)
            block.data /= numpy.sqrt(numpy.bincount(rows, block.data**2))[rows]
        self._by_text = scipy.sparse.vstack(blocks, format="csr")
        del blocks
        self._by_trigram = self._by_text.T.tocsr()

    def nearest(self, texts: Sequence[str], count: int) -> list[list[int]]:
        """For each text, up to `count` positions, best first. Each shares at least one trigram with the text."""
        from sparse_dot_topn import sp_matmul_topn

        found: list[list[int]] = []
        shortlisted = min(count + _SPARE_CANDIDATES, self._by_text.shape[0])
        for block in _trigram_blocks(texts):
            block.data *= self._rarity[block.indices]
            shortlists = sp_matmul_topn(self._rarest(block), self._by_trigram, shortlisted)
            scores = block[_rows(shortlists)].multiply(self._by_text[shortlists.indices]).sum(axis=1).A1
            scored = list(zip((-scores).tolist(), shortlists.indices.tolist(), strict=True))
            for start, end in itertools.pairwise(shortlists.indptr.tolist()):
                found.append([position for _, position in sorted(scored[start:end])[:count]])
        return found

    def _rarest(self, block: Any) -> Any:
        """In a large table, common trigrams take nearly all the time and say little. They only rank the shortlist."""
        import numpy

        rows, starts = _rows(block), self._by_trigram.indptr
        holders = starts[block.indices + 1] - starts[block.indices]
        order = numpy.lexsort((holders, rows))
        before = numpy.cumsum(holders[order]) - holders[order]
        rarest = block.copy()
        rarest.data[order[before - before[block.indptr[rows]] >= _VISITS_FOR_A_TEXT]] = 0
        rarest.eliminate_zeros()
        return rarest


def _rows(matrix: Any) -> Any:
    """The row of each stored value."""
    return matrix.tocoo(copy=False).row


def check_size(texts: int, characters: int) -> None:
    if texts > MOST_TEXTS:
        raise InputError(f"The table to match with has over {MOST_TEXTS:,} rows, which is the limit. Split it.")
    if characters > MOST_CHARACTERS:
        raise InputError(
            f"The table to match with has over {MOST_CHARACTERS:,} characters in its `on` fields, which is the limit. "
            "Name fewer or shorter fields, or split it."
        )


def _words(text: str) -> str:
    """Without case, accents or punctuation, so that PS-LX350H is pslx350h. A space stands either side of each word."""
    plain = _PUNCTUATION.sub("", unicodedata.normalize("NFKD", text[:COMPARED_CHARACTERS]).casefold())
    return f" {' '.join(plain.split())} "


def _trigram_blocks(texts: Sequence[str]) -> Iterator[Any]:
    """Sparse matrices with a row for each text, and 1 + ln(count) in the column that each of its trigrams hashes to."""
    import numpy
    import scipy.sparse

    for start in range(0, len(texts), _TEXTS_IN_A_BLOCK):
        words = [_words(text) for text in texts[start : start + _TEXTS_IN_A_BLOCK]]
        codes = numpy.frombuffer("".join(words).encode("utf-32-le"), "<u4").astype(numpy.uint64)
        is_within_a_word = codes[1:-1] != ord(" ")
        trigrams = (codes[:-2] << 42 | codes[1:-1] << 21 | codes[2:])[is_within_a_word]
        columns = (trigrams * numpy.uint64(_GOLDEN_RATIO) >> 64 - _HASH_BITS).astype(numpy.int32)
        rows = numpy.repeat(numpy.arange(len(words), dtype=numpy.int32), list(map(len, words)))[1:-1][is_within_a_word]
        ones = numpy.ones(len(columns), numpy.float32)
        block = scipy.sparse.csr_matrix((ones, (rows, columns)), shape=(len(words), 1 << _HASH_BITS))
        block.data = 1 + numpy.log(block.data)
        yield block
