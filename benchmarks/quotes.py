"""Placing quotes in a long text: CPU, its growth, and what the event loop feels meanwhile."""

import asyncio
import itertools
import random
import time
from functools import partial

from benchmarks.processes import BenchmarkFailed
from benchmarks.tables import at_most, medians, table, targets
from fanfold.documents.passages import Finder
from fanfold.engine.run.threads import in_thread

QUOTES = 200
SCRIPTS = {
    "Latin": ("eeeetttaaaooiinnsshhrrdlcumwfgypb", (3, 10), " "),
    "Arabic": ("بتثجحخدذرزسشصضطظعقكهي", (3, 7), " "),
    "Chinese": ("".join(map(chr, range(0x7700, 0x7F00))), (2, 2), ""),
}
_SEEDS = itertools.count()


def _case(script, size):
    """Words as unevenly common as a language's. Of the quotes, in no order, a third each are exact, close and false."""
    chance, (alphabet, lengths, space) = random.Random(next(_SEEDS)), SCRIPTS[script]
    known = ["".join(chance.choices(alphabet, k=chance.randint(*lengths))) for _ in range(5000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(known) + 1)))
    clauses, lines = [], []
    while size > 0:
        clauses.append(words := chance.choices(known, cum_weights=weights, k=chance.randint(12, 40)))
        words[8] = str(chance.randint(1, 999))
        lines.append(f"{space.join(words)}.\n" + f"\n[Page {len(lines) // 20}]\n" * (len(lines) % 20 == 0))
        size -= len(lines[-1].encode())
    changes = {
        "exact": lambda words: words,
        "close": lambda words: words[:9] + words[10:] if len(words[9]) > 3 or not space else None,
        None: lambda words: [*words[:8], "1000", *words[9:]],
    }
    quotes = {}
    while len(quotes) < QUOTES:
        match = list(changes)[len(quotes) % 3]
        if words := changes[match](chance.choice(clauses)):
            quotes[space.join(words).upper()] = match
    return "".join(lines), quotes


async def _place(text, quotes):
    def search():
        start = time.thread_time()
        finder = Finder(text, list(quotes))
        return [finder.find(quote) for quote in quotes], time.thread_time() - start

    searching, stall = asyncio.ensure_future(in_thread(search)), 0.0
    while not searching.done():
        # By the process's own CPU, so that waiting for a busy machine's cores does not count.
        before = time.process_time()
        await asyncio.sleep(0.001)
        stall = max(stall, time.process_time() - before)
    found, seconds = searching.result()
    if wrong := sum((each and each.match) != match for each, match in zip(found, quotes.values(), strict=True)):
        raise BenchmarkFailed(f"{wrong} of {QUOTES} quotes were judged wrongly.")
    return {"cpuSeconds": seconds, "stallMs": 1000 * stall}


def _measure(script, megabytes):
    return asyncio.run(_place(*_case(script, megabytes * 10**6)))


def quotes(provider, options):
    sizes = [*((script, 2) for script in SCRIPTS), ("Latin", 20)]
    found = medians(
        {f"{script}, {size} MB": partial(_measure, script, size) for script, size in sizes}, options.repeats
    )
    yield table(f"Placing {QUOTES} quotes", ["cpuSeconds", "stallMs"], found)
    small = [found[f"{script}, 2 MB"] for script in SCRIPTS]
    yield targets(
        {
            "CPU seconds for 2 MB, in the slowest script": at_most(max(each["cpuSeconds"] for each in small), 1),
            "CPU for ten times the text": at_most(found["Latin, 20 MB"]["cpuSeconds"] / small[0]["cpuSeconds"], 12),
            "Longest stall for 2 MB, ms": at_most(max(each["stallMs"] for each in small), 50),
        }
    )
