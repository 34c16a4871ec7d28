"""Quotes are found in spite of their form, and never in spite of their meaning."""

import random
import re

import pytest

from fanfold.documents.passages import Finder

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 30))]
ALPHABETS = {
    "latin": "abcdefghiklmoprstuvwyéüß",
    "arabic": "بتثجحخدذرزسشصضطظعقكهي",
    "chinese": "".join(map(chr, range(0x7530, 0x7700))).replace("百", ""),
}
NEGATIONS = {"latin": "not", "arabic": "لا", "chinese": "不"}
LANGUAGES = pytest.mark.parametrize("language", ALPHABETS)


def find(text, quote):
    found = Finder(text, [quote]).find(quote)
    return found and (found.match, text[found.start : found.end])


class Document:
    """Clauses of made-up words, each with a number and a negation, laid out in lines and pages as a PDF's are."""

    def __init__(self, language, seed):
        self.random = chance = random.Random(f"{language} {seed}")
        self.space, lengths = ("", (2, 2)) if language == "chinese" else (" ", (4, 10))
        known = ["".join(chance.choices(ALPHABETS[language], k=chance.randint(*lengths))) for _ in range(150)]
        self.text, self.clauses = "", []
        for _ in range(30):
            words = chance.choices(known, k=chance.randint(7, 30))
            words[2:2] = [NEGATIONS[language]]
            words[5:5] = [str(chance.randint(1, 5000))]
            start = len(self.text)
            self.text += "".join(self._laid_out(word) + self._gap() for word in words[:-1]) + words[-1]
            self.clauses.append((words, start, len(self.text)))
            self.text += chance.choice([". ", ".\n\n## ", "。", ";\n- "])

    def _laid_out(self, word):
        draw = self.random.random()
        if draw < 0.1 and len(word) > 5:
            return f"{word[:3]}{self.random.choice(['-', chr(0xAD)])}\n{word[3:]}"
        return word

    def _gap(self):
        gaps = [
            "\n",
            "  ",
            ", ",
            "\n\n[Page 12]\n\n",
            "\n7\n\n[Page 8]\n",
            " **",
            "** ",
            " “",
            "](http://a.example/9) ",
        ]
        return self.random.choice(gaps) if self.random.random() < 0.2 else self.space

    def disturbed(self, words):
        changes = [str.upper, str.title, "*{}*".format, '"{}"'.format, "{}\n".format, "{}\u064e".format, str, str, str]
        return self.space.join(word if word.isdigit() else self.random.choice(changes)(word) for word in words)

    def placed(self, quotes):
        finder = Finder(self.text, quotes)
        return [finder.find(quote) for quote in quotes]


@LANGUAGES
@pytest.mark.parametrize("seed", SEEDS)
def test_a_disturbed_quote_is_placed_on_its_own_words(language, seed):
    document = Document(language, seed)
    spans = [(start, end) for _, start, end in document.clauses]
    assert document.placed([document.text[start:end] for start, end in spans]) == [("exact", *span) for span in spans]

    def shortened(words):
        at = document.random.choice([at for at in range(1, len(words) - 1) if at not in (2, 5)])
        # Without its neighbour, a word that stands twice in a row is a shorter passage.
        return words[:at] + words[at + 1 :] if words[at] not in (words[at - 1], words[at + 1]) else words

    for change in (list, shortened):
        said = [change(words) for words, _, _ in document.clauses]
        found = document.placed(list(map(document.disturbed, said)))
        for passage, quote, (words, start, end) in zip(found, said, document.clauses, strict=True):
            assert passage, (quote, document.text[start:end])
            assert passage.match == ("exact" if quote == words else "close")
            assert (passage.start, passage.end) == (start, end)


@LANGUAGES
@pytest.mark.parametrize("seed", SEEDS)
def test_a_quote_that_says_something_else_is_missing(language, seed):
    document, other = Document(language, seed), Document(language, f"other {seed}")
    false = []
    for (words, _, _), (foreign, _, _) in zip(document.clauses, other.clauses, strict=True):
        number = words[5]
        numbers = [str(int(number) + 1), f"{number}0", f"{number[0]}.{number[1:]}5", f"{number}%", number[1:]]
        false += [
            foreign,
            [*words[:5], document.random.choice(numbers), *words[6:]],
            words[:2] + words[3:],
            [*words[:7], NEGATIONS[language], *words[7:]],
            words[:-2] + foreign[-2:],
            [*words[:3], foreign[0], *words[4:]],
        ]
    assert [each for each in document.placed(list(map(document.disturbed, false))) if each] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_any_cut_of_any_text_gives_offsets_that_hold_it(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices([*"ab ß İﬁ½²㈱ｶﾞ\u0301\u200d\n-.,15٣$%[]*", "😀", "𠀋", "[Page 2]", "é"], k=3000))
    spaces = [found.start() for found in re.finditer("(?<=[ab]) (?=[ab])", text)]
    for start, end in zip(spaces, spaces[2:], strict=False):
        assert find(text, text[start + 1 : end]) == ("exact", text[start + 1 : end])


@pytest.mark.parametrize(
    ("text", "quote", "expected"),
    [
        ("So **Mill** shall pay $1,000. Then", "mill shall pay $1000.", ("exact", "Mill** shall pay $1,000.")),
        ("the “ﬁnal” third‑party fee", '"final" third party', ("exact", "“ﬁnal” third‑party")),
        (
            "It must:\n1. pay rent\n2. keep dry",
            "must: pay rent, keep dry",
            ("exact", "must:\n1. pay rent\n2. keep dry"),
        ),
        ("> pay within\n> 30 days", "pay within 30 days", ("exact", "pay within\n> 30 days")),
        ("يَدْفَعُ المستأجر ٣٠ ديناراً", "يدفع المستاجر 30 دينارا", ("exact", "يَدْفَعُ المستأجر ٣٠ ديناراً")),
        ("乙方应当在３０日内付款。甲方", "乙方应在30日内付款。", ("close", "乙方应当在３０日内付款。")),
        ("Mill shall promptly pay it", "Mill shall pay it", ("close", "Mill shall promptly pay it")),
        ("Mill shall pay all the fees due", "ill shall pay all the fe", ("close", "Mill shall pay all the fees")),
        ("Mill shall pay a fee on time", "Mill shall pay the fees on time", ("close", "Mill shall pay a fee on time")),
        ("乙方应在三十日内付款", "乙方应在十日内付款", None),
        ("it is unable to pay the rent", "able to pay the rent", None),
        ("it is un-\nlawful to sublet the flat", "it is lawful to sublet the flat", None),
        ("the tenant of it can't sublet", "the tenant of it can", None),
        ("within 130 days of the notice", "30 days of the notice", None),
        ("a fee of 1.5% a month", "a fee of 15% a month", None),
        ("a fee of €500 a month", "a fee of $500 a month", None),
        ("store it at -5 degrees", "store it at 5 degrees", None),
        ("store it at –5 degrees", "store it at 5 degrees", None),
        ("store it at –5 degrees", "store it at -5 degrees", ("exact", "store it at –5 degrees")),
        ("it grew by **-5%** a year", "it grew by 5% a year", None),
        ("it grew by **-5%** a year", "it grew by -5% a year", ("exact", "it grew by **-5%** a year")),
        ("net growth|-5%|in 2020", "net growth 5% in 2020", None),
        ("a balance of -$500 is left", "a balance of $500 is left", None),
        ("in **10**-30 days", "in 10–30 days", ("exact", "in **10**-30 days")),
        ("a fee of .5% a month", "a fee of 5% a month", None),
        ("a fee of 2½ euros a month", "a fee of 2 euros a month", None),
        ("a dose of 10⁶ units a day", "a dose of 10 units a day", None),
        ("a cap of $5M for each claim", "a cap of $5 for each claim", None),
        ("due on the twenty-first day of May", "due on the twenty day of May", None),
        ("a cap of $5 million", "a cap of $5", None),
        ("within twenty-five days", "five days", None),
        ("within twenty-five days", "within twenty", None),
        ("租金为三十五元", "租金为三十", None),
        ("it is non-refundable in all cases", "refundable in all cases", None),
        ("he was asymptomatic on the first day", "symptomatic on the first day", None),
        ("as set out in Schedule III", "as set out in Schedule II", None),
        ("12.1 One party may end it", "One party may end it", ("exact", "One party may end it")),
        ("a fee of 30 percent", "30", ("exact", "30")),
        ("pay within twenty five days of it", "pay within five days of it", None),
        ("The Lessor shall repair the roof", "The Lessee shall repair the roof", None),
        ("Mill shall, if it so wishes at the time, pay rent", "Mill shall pay rent", None),
        ("[Page 3]\nText", "3", None),
        ("Text", " ... ", None),
        ("", "Text", None),
    ],
)
def test_what_counts_as_the_same_words(text, quote, expected):
    assert find(text, quote) == expected


def test_words_that_a_text_repeats_are_placed_in_the_order_of_the_answer():
    text = "Pay on time. One. Pay on time. Two. Pay on time."
    quotes = ["One", "Pay on time", "Pay on time", "Pay on time"]
    finder = Finder(text, quotes)
    assert [finder.find(quote).start for quote in quotes] == [13, 18, 36, 0]
    assert Finder(text, quotes).find("Pay on time", (30, len(text))).start == 36


def test_a_close_quote_is_found_among_thousands_of_clauses_that_differ_only_in_a_number():
    clause = "The supplier shall promptly deliver lot {} to the site named in the order.".format
    text = " ".join(map(clause, range(5000)))
    for number in (7, 480, 4321):
        assert find(text, clause(number).replace("named ", "")) == ("close", clause(number))
    assert find(text, clause(5000)) is None
