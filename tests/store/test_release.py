"""The jobs that the last release left behind end as they would have under it."""

import gzip
import json

import pytest

from tests.store.release_sample import IN_FLIGHT, deployment, finish, path_of, restore


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_its_jobs_finish_with_the_same_requests_and_no_answer_is_paid_for_again(redis_server, store):
    redis = redis_server if store == "redis" else None
    sample = json.loads(gzip.decompress(path_of(redis).read_bytes()))

    with deployment(redis) as site:
        restore(site, sample)
        today = finish(site, sample["ids"])
        assert site.provider.bill().paid_repeats == 0

    assert today["jobs"] == sample["jobs"]
    assert today["requests"] == sample["requests"]
    assert {name: today["jobs"][name]["id"] for name in sample["ids"]} == sample["ids"]
    assert today["jobs"]["from the cache"]["consumedUsage"]["totalTokens"] == 0
    # Only the calls that the kill cut off went out twice, and the bill says that their cost is unknown.
    assert len(set(today["requests"]) & set(sample["asked"])) == len(IN_FLIGHT)
    assert sum(job["unknownAttempts"] for job in today["jobs"].values()) == len(IN_FLIGHT)
