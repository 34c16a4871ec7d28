"""Seeded jobs with made-up answers, for a cascade's test. BARGAIN's environment imports this too."""

import random
import statistics

AGREEMENT = CONFIDENCE = 0.9
CONFIDENCES = {"good": 1.5, "useless": 0.0, "misleading": -1.5}
"""By how many standard deviations the cheap model is surer where it agrees."""


def made_up_job(seed, confidence, agrees, rows):
    """For each row, whether the cheap model agrees, and how sure it is."""
    chance = random.Random(f"{seed} {confidence} {agrees}")
    wrong = set(chance.sample(range(rows), round((1 - agrees) * rows)))
    curve, shift = statistics.NormalDist(), CONFIDENCES[confidence]
    return [(row not in wrong, curve.cdf(chance.gauss() - shift * (row in wrong))) for row in range(rows)]


def fanfolds_test(job, seed):
    """Gives the rows whose drafts stand."""
    from fanfold.steps.agreement import Promise, rank

    chance, promise, checked = random.Random(seed), Promise(AGREEMENT, CONFIDENCE), {}
    ranks = [rank(sure, chance.getrandbits(32)) for _, sure in job]
    candidates = promise.candidates(ranks, chance.sample(range(len(job)), len(job)))
    while (verdict := promise.verdict(candidates, len(job), checked)).wanted:
        checked |= {row: job[row][0] for row in verdict.wanted}
    return [row for row, place in enumerate(ranks) if place < verdict.bound and row not in checked]


def simulate(confidence, agrees, rows, jobs, test=fanfolds_test):
    """The share of jobs that end below their target, and the mean share of the strong model's queries spared."""
    missed = spared = 0
    for seed in range(jobs):
        job = made_up_job(seed, confidence, agrees, rows)
        standing = test(job, seed)
        missed += rows - sum(not job[row][0] for row in standing) < round(AGREEMENT * rows, 6)
        spared += len(standing)
    return {"missed": missed / jobs, "spared": spared / rows / jobs}
