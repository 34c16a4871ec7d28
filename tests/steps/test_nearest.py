import random
import string
import subprocess
import sys

import pytest

from fanfold.core.errors import InputError
from fanfold.steps import nearest
from fanfold.steps.nearest import Index
from tests.harness import ROOT

PRODUCTS = ["Sony Turntable PS-LX300", "Sony Turntable PS-LX350H", "", "Crème brûlée torch", "東京都港区の店", "!!!"]


def test_the_same_thing_written_another_way_comes_first():
    texts = ["PSLX350H turntable, by SONY", "creme brulee", "東京都港区", "zzz", "", "half \ud83d"]
    assert Index(PRODUCTS).nearest(texts, 10) == [[1, 0], [3], [4], [], [], []]
    assert Index(PRODUCTS).nearest(texts[:1], 1) == [[1]]


def test_nothing_on_either_side_finds_nothing():
    assert Index([]).nearest(["a", ""], 3) == Index([""]).nearest(["a", ""], 3) == [[], []]
    assert Index(PRODUCTS).nearest([], 3) == []


def two_lists(size, length):
    """Products, and each again with its words shuffled, a quarter of them lost and one mistyped."""
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(size // 5)]
    weights = [rank**0.25 for rank in range(1, len(words) + 1)]
    products = [chance.choices(words, cum_weights=weights, k=length) for _ in range(size)]
    products = [[*product, f"x{number:x}"] for number, product in enumerate(products)]
    again = [" ".join(chance.sample(product, len(product) * 3 // 4 + 1))[1:] for product in products]
    return [" ".join(product) for product in products], again


def share_found(found):
    return sum(position in candidates for position, candidates in enumerate(found)) / len(found)


def test_candidates_hold_the_true_row_and_do_not_depend_on_what_else_is_looked_up(monkeypatch):
    monkeypatch.setattr(nearest, "_VISITS_FOR_A_TEXT", 300)
    products, again = two_lists(1000, 12)
    index = Index(products)
    found = index.nearest(again, 5)
    assert share_found(found) >= 0.98
    assert [index.nearest([text], 5)[0] for text in again[45:55]] == found[45:55]


def test_a_table_past_a_limit_is_refused():
    with pytest.raises(InputError, match="over 1,000,000 rows"):
        Index(["a"] * 1_000_001)
    with pytest.raises(InputError, match="over 50,000,000 characters"):
        Index(["a" * 1000] * 50_001)


def test_the_libraries_are_loaded_only_for_an_index():
    script = "import sys, fanfold.steps.nearest; print(sorted({'numpy', 'scipy'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


LARGE = """
import resource
from tests.steps.test_nearest import Index, share_found, two_lists
products, again = two_lists(100_000, 40)
print(share_found(Index(products).nearest(again, 5)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_100_000_rows_are_matched_with_100_000_in_under_2_gb():
    share, megabytes = subprocess.check_output([sys.executable, "-c", LARGE], cwd=ROOT, text=True).split()
    print(f"Found {share} of the true rows, in {megabytes} MB")
    assert float(share) >= 0.98
    assert int(megabytes) < 2000
