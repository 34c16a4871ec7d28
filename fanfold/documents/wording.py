"""A text as its words alone, and whether a quote says what a passage says."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Likeness = Literal["exact", "close"]

FEWEST_WORDS = 4
"""Of a close quote. Fewer are found in almost any text."""
WORDS_FOR_ONE_DROPPED = 3
_LONGEST_NUMERAL = 12

# Thai, Lao, Burmese, Khmer, kana and Han put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
_UNSPACED += "\U00020000-\U0003ffff"
# Vowel points and stretching, which Hebrew and Arabic write or leave out at will, and selectors of a glyph.
_OPTIONAL = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed\ufe00-\ufe0f"
_IN_A_WORD = f"{_OPTIONAL}\u00ad\u0300-\u036f\u0900-\u0963\u0970-\u0dff\u200c\u200d"
# A dash is a minus only where a number may begin, so not in 10-30.
_MINUS = r"(?:(?<![^\s(\[|=“])|(?<=[\s(|][*_])|(?<=[\s(|]\*\*))[-−–]"
_WORD = re.compile(
    r"(?P<layout>(?<=\n)[ \t]{0,12}(?:>|\d{1,2}(?=\\?[.)] )|[-– ]{0,3}(?:[Pp]age )?\d{1,3}(?: ?(?:of|/) ?\d{1,3})?"
    r"(?=[-– ]{0,3}\s{0,4}\f)))"
    rf"|(?P<number>(?:{_MINUS})?(?:(?<![^\s(|$£€])\.)?\d+(?:[.,٫٬]\d+)*)"
    rf"|(?P<sign>[%‰٪％$¢£¥￥\u20a0-\u20bf≤≥≠±]|[<>](?= ?\d)|{_MINUS}(?=[$£€]\d))"
    rf"|[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]+|[{_IN_A_WORD}]|['’](?=[tT]\b))+"
)
_IS_OPTIONAL = re.compile(f"[{_OPTIONAL}\u02bc]")
_THOUSANDS = re.compile(r"[,٬](?=\d{3}(?!\d))")
_SAME_SIGNS = str.maketrans("−–٫٪％￥", "--.%%¥")


class _Letters(dict[int, str | None]):
    def __missing__(self, code: int) -> str | None:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        kept = [each for each in plain if unicodedata.category(each)[0] in "LMN" and not _IS_OPTIONAL.match(each)]
        self[code] = "".join(str(unicodedata.decimal(each, each)) for each in kept) or None
        return self[code]


_LETTERS = _Letters()


def letters(text: str) -> str:
    """Its letters and digits, each in one form. Every character is folded by itself, so offsets can be traced back."""
    return text.translate(_LETTERS)


_NEGATIONS = """
    not no never none nor neither nothing nobody nowhere cannot without unless except non un dis
    aint arent cant couldnt didnt doesnt dont hadnt hasnt havent isnt mustnt neednt shant shouldnt wasnt werent wont
    wouldnt nicht kein keine keinem keinen keiner keines nie niemals ohne weder ne n pas jamais aucun aucune sans ni
    nunca jamás ningún ninguna ninguno sin não nem nenhum nenhuma sem mai nessun nessuna senza niet geen nooit zonder
    inte ikke ej bez не нет ни без никогда değil δεν μη לא אין ללא नहीं न मत không tidak bukan 안 못
    不 没 沒 无 無 未 非 勿 别 別 莫 否 禁 毋 な ず ぬ ん
"""
_ARABIC_NEGATIONS = "لا لم لن ما ليس ليست غير دون بدون بلا عدم إلا"
_NUMBERS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    零 〇 一 二 两 兩 三 四 五 六 七 八 九 十 百 千 壹 贰 叁 肆 伍 陆 柒 捌 玖 拾 佰 仟
"""
_MAGNITUDES = """
    hundred thousand million billion trillion k m mn bn hundert tausend millionen millions millones 万 萬 亿 億
"""
_OTHER_NUMBERS = """
    first second third fourth fifth sixth seventh eighth ninth tenth
    half twice percent minus cent mille cien ciento mil 半
"""
_ARABIC_NUMBERS = """
    واحد اثنان اثنين ثلاثة أربعة خمسة ستة سبعة ثمانية تسعة عشر عشرة عشرون عشرين ثلاثون ثلاثين أربعون أربعين خمسون خمسين
    ستون ستين سبعون سبعين ثمانون ثمانين تسعون تسعين مائة مئة ألف آلاف مليون نصف
"""
_ARABIC = [joined + word for word in f"{_ARABIC_NEGATIONS} {_ARABIC_NUMBERS}".split() for joined in ("", "و", "ف")]
_MULTIPLIERS = frozenset(map(letters, _MAGNITUDES.split()))
_NUMERALS = _MULTIPLIERS | frozenset(map(letters, _NUMBERS.split()))
_NEVER_DROPPED = _NUMERALS | frozenset(map(letters, [*_NEGATIONS.split(), *_OTHER_NUMBERS.split(), *_ARABIC]))
_NEGATING_PREFIXES = frozenset({"non", "un", "anti"})
_AFFIXES = {"a", "ab", "in", "im", "il", "ir", "t", "nt", "less", "teen", "ty", "i", "ii", "iii", "v", "x"}
_NEVER_CUT_OFF = (_NEVER_DROPPED - {"k", "m"}) | _NEGATING_PREFIXES | _AFFIXES
_ARTICLES = frozenset({"a", "an", "the"})


class Word(NamedTuple):
    text: str
    start: int
    end: int
    kind: str | None
    """number, sign, or layout for the number of a page or of a list's item. None for a plain word."""


def words(text: str, start: int, end: int) -> list[Word]:
    found = []
    for match in _WORD.finditer(text, max(start, 0), end):
        kind, word = match.lastgroup, match[0].lstrip()
        if kind in ("number", "sign"):
            plain = "".join(letters(each) or each for each in _THOUSANDS.sub("", word)).translate(_SAME_SIGNS)
        else:
            plain = letters(word)
        if plain:
            found.append(Word(plain, match.end() - len(word), match.end(), kind))
    return found


def _is_essential(word: Word) -> bool:
    """Fractions and powers, as in 2½ and 10⁶, are words of digits."""
    return bool(word.kind) or word.text in _NEVER_DROPPED or word.text.isdigit()


def is_torn(text: str, passage: Sequence[Word]) -> bool:
    """Whether it begins or ends inside something like `twenty-five`, `5 million` or `non-refundable`."""
    first, last = passage[0], passage[-1]
    pairs = [(each, first) for each in words(text, first.start - _LONGEST_NUMERAL, first.start)[-1:]]
    pairs += [(last, each) for each in words(text, last.end, last.end + _LONGEST_NUMERAL)[:1]]
    for left, right in pairs:
        gap = text[left.end : right.start]
        if gap in ("-", "‑") and left.text in _NEGATING_PREFIXES:
            return True
        goes_on = _MULTIPLIERS if left.kind == "number" else _NUMERALS if left.text in _NUMERALS else frozenset()
        if gap in ("", " ", "\xa0", "-", "‑") and right.text in goes_on:
            return True
    return False


def _joined(some: Sequence[Word]) -> str:
    """The same wherever words are split, but 1 5 is not 15."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(word.text for word in some))


def rejoined(some: Sequence[Word], others: Sequence[Word]) -> list[Word]:
    """With two words made one where `others` have them as one, as when a line ends in a hyphen."""
    known, whole = {word.text for word in others}, list(some[:1])
    for word in some[1:]:
        last = whole[-1]
        if last.text + word.text in known and not (last.kind or word.kind):
            whole[-1] = Word(last.text + word.text, last.start, word.end, None)
        else:
            whole.append(word)
    return whole


def _differences(quote: Sequence[Word], passage: Sequence[Word]) -> Iterator[tuple[Sequence[Word], Sequence[Word]]]:
    from rapidfuzz.distance import Indel

    said = stands = 0
    for block in Indel.opcodes([word.text for word in quote], [word.text for word in passage]).as_matching_blocks():
        if (said, stands) != (block.a, block.b):
            yield quote[said : block.a], passage[stands : block.b]
        said, stands = block.a + block.size, block.b + block.size


def _dropped(said: Sequence[Word], stands: Sequence[Word]) -> list[Word] | None:
    """The words that `said` leaves out. None if it has one of its own, other than an article or a plural."""
    if any(word.kind for word in said):
        return None
    for rest in (_joined(said), _joined([word for word in said if word.text not in _ARTICLES])):
        dropped = []
        for word in stands:
            if rest and not word.kind and (rest == f"{word.text}s" or word.text == f"{rest}s"):
                rest = ""
            elif not word.kind and rest.startswith(word.text):
                rest = rest.removeprefix(word.text)
            elif word.kind != "layout":
                dropped.append(word)
        if not rest:
            return dropped
    return None


def _with_whole_ends(quote: Sequence[Word], passage: Sequence[Word]) -> list[Word]:
    """A quote may begin or end inside a word, unless that makes `able` of `unable`."""
    whole = list(quote)
    for at, without in ((0, str.removesuffix), (-1, str.removeprefix)):
        cut_off = without(passage[at].text, quote[at].text)
        is_split = _joined(quote).startswith(passage[0].text) if at == 0 else _joined(quote).endswith(passage[-1].text)
        if not (passage[at].kind or is_split) and cut_off != passage[at].text and cut_off not in _NEVER_CUT_OFF:
            whole[at] = passage[at]
    return whole


def likeness(quote: Sequence[Word], passage: Sequence[Word]) -> Likeness | None:
    """A close quote leaves out a few words, none of them a number or a negation, and changes none."""
    if _joined(quote) in (_joined(passage), _joined([word for word in passage if word.kind != "layout"])):
        return "exact"
    if len(quote) < FEWEST_WORDS or not passage:
        return None
    count, passage = 0, rejoined(passage, quote)
    for said, stands in _differences(_with_whole_ends(quote, passage), passage):
        dropped = _dropped(said, stands)
        if dropped is None or any(map(_is_essential, dropped)):
            return None
        count += max(len(dropped), len(said) - len(stands))
    return "close" if count * WORDS_FOR_ONE_DROPPED <= len(quote) else None
