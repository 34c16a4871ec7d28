"""Rate limits, as token buckets per model."""

import time

from tests.provider.calls import Refusal


class Bucket:
    def __init__(self, per_minute, burst_seconds):
        self.limit, self.rate = int(per_minute), per_minute / 60
        self.level = self.size = max(1, self.rate * burst_seconds)
        self._filled_at = time.monotonic()

    def refill(self):
        now = time.monotonic()
        self.level = min(self.size, self.level + (now - self._filled_at) * self.rate)
        self._filled_at = now

    def wait_for(self, amount):
        self.refill()
        # A call larger than the bucket passes when it is full, and leaves a debt.
        return max(0, min(amount, self.size) - self.level) / self.rate


class Limits:
    def __init__(self, behaviour):
        given = {"requests": behaviour.rpm, "tokens": behaviour.tpm}
        self._buckets = {unit: Bucket(limit, behaviour.burst_seconds) for unit, limit in given.items() if limit}

    def admit(self, protocol, tokens, behaviour):
        """Takes one call's share and returns the limit headers, or raises a 429 and takes nothing."""
        amounts = {"requests": 1, "tokens": tokens}
        wait, short = max((bucket.wait_for(amounts[unit]), unit) for unit, bucket in self._buckets.items())
        too_large = behaviour.tpm and tokens > behaviour.tpm
        if not wait and not too_large:
            for unit, bucket in self._buckets.items():
                bucket.level -= amounts[unit]
        headers = self.headers(protocol, behaviour)
        if too_large:
            message = f"Request too large on tokens per min (TPM): Limit {int(behaviour.tpm)}, Requested {tokens}."
            raise Refusal(429, message, kind="tokens", headers=headers)
        if wait:
            headers |= wait_headers(protocol, behaviour, wait)
            raise Refusal(429, f"Rate limit reached on {short} per min.", kind=short, headers=headers)
        return headers

    def headers(self, protocol, behaviour):
        headers = {}
        for unit, bucket in self._buckets.items() if behaviour.limit_headers else ():
            bucket.refill()
            full_in = (bucket.size - bucket.level) / bucket.rate
            headers |= protocol.limit_headers(unit, bucket.limit, max(0, int(bucket.level)), full_in)
        return headers


def wait_headers(protocol, behaviour, true_wait):
    if behaviour.retry_after is False:
        return {}
    return protocol.wait_headers(true_wait if behaviour.retry_after is True else behaviour.retry_after)
