"""BARGAIN on the made-up jobs of `benchmarks.simulation`. It calls no model."""

import json
import sys

import numpy
from BARGAIN.models.AbstractModels import Oracle, Proxy
from BARGAIN.process.BARGAIN_A import BARGAIN_A

from benchmarks.simulation import AGREEMENT, CONFIDENCE, simulate


def bargains_test(job, seed):
    """The library's own methods start a pool of threads for each call, so these answer from the job at once."""
    agrees, scores = map(numpy.array, zip(*job, strict=True))
    asked = set()

    class Cheap(Proxy):
        def get_preds_and_scores(self, rows, records):
            return agrees[rows], scores[rows]

    class Strong(Oracle):
        def is_answer_correct(self, rows, records, drafts):
            asked.update(rows.tolist())
            return agrees[rows]

        def get_pred(self, records, rows):
            asked.update(rows.tolist())
            return numpy.ones(len(rows), bool)

    method = BARGAIN_A(Cheap(), Strong(), target=AGREEMENT, delta=1 - CONFIDENCE, verbose=False, seed=seed)
    method.process(list(range(len(job))))
    return [row for row in range(len(job)) if row not in asked]


print(json.dumps([simulate(*kind, test=bargains_test) for kind in json.loads(sys.argv[1])]))
