"""Decides what each call gets, at the moment it is received, and bills it."""

import dataclasses
import hashlib
import re
import struct
import time
from collections import Counter

import orjson

from tests.provider import replies
from tests.provider.behaviour import FREE_FAULTS, UNUSABLE_FAULTS, Behaviour
from tests.provider.bill import Bill, Received, Tally
from tests.provider.calls import Refusal, Usage, Verdict, count_tokens, require
from tests.provider.limits import Limits, wait_headers


class Account:
    def __init__(self):
        self.behaviour = Behaviour()
        self.bill = Bill()
        self.received = []
        self._count = 0
        self._times_seen = Counter()
        self._answered_well = set()
        self._fault_streaks = Counter()
        self._rule_matches = Counter()
        self._token_uses = Counter()
        self._cached_prefixes = set()
        self._limits = {}

    def configure(self, changes):
        self.behaviour = dataclasses.replace(self.behaviour, **changes)
        if "rules" in changes:
            self._rule_matches.clear()
        if changes.keys() & {"rpm", "tpm", "burst_seconds"}:
            self._limits.clear()

    def tallies(self, key, model):
        bill = self.bill
        if key not in bill.by_key:
            bill.by_key[key] = Tally()
        if model not in bill.by_model:
            bill.by_model[model] = Tally()
        return bill, bill.by_key[key], bill.by_model[model]

    def authorise(self, protocol, headers):
        key, keys = protocol.key(headers), self.behaviour.keys
        if not (key in keys if keys is not None else key and not key.startswith("wrong")):
            # The key is quoted whole, as some gateways do, so that tests can show that it goes no further.
            raise Refusal(401, f"Incorrect API key provided: {key}", kind="wrong_key")
        if "fleeting" in key and self.behaviour.token_uses is not None:
            self._token_uses[key] += 1
            if self._token_uses[key] > self.behaviour.token_uses:
                raise Refusal(401, f"The token has expired: {key}", kind="expired_key")
        protocol.check_headers(headers)

    def receive(self, protocol, path, headers, body, *, batched=False, fault=None, model=None, denial=None):
        """Returns the verdict, and the tallies that the call belongs to. `model` is one that the path names."""
        self._count += 1
        verdict, key, now = Verdict(self._count, fault=fault), protocol.key(headers), time.time()
        routed = {"model": model} if model else {}
        model = model or (body.get("model") if isinstance(body, dict) else None)
        model = model if isinstance(model, str) else ""
        tallies = self.tallies(key, model)
        counted = (self.bill.batch,) if batched else tallies
        prompt, markers, status = "", [], 200
        try:
            if denial:
                raise denial
            self.authorise(protocol, headers)
            require(isinstance(body, dict), "The body must be a JSON object.")
            require(not (routed and "model" in body), 'Unknown name "model": the path names it.')
            self._check_model(model)
            verdict.call = protocol.read(body | routed if routed else body, headers, self.behaviour.strict)
            prompt = "\n".join(verdict.call.texts)
            markers = list(dict.fromkeys(re.findall(self.behaviour.marker, prompt)))
            digest = hashlib.blake2b(
                orjson.dumps([routed, body] if routed else body, option=orjson.OPT_SORT_KEYS), digest_size=16
            ).digest()
            limited = self._decide(verdict, protocol, key, digest, prompt, markers, batched)
            self._charge(verdict, digest, limited, (*tallies, self.bill.batch) if batched else tallies)
        except Refusal as refusal:
            verdict.refusal, verdict.reply, status = refusal, None, protocol.error(refusal)[0]
            if status == 400:
                # Some clients learn their limits by sending an empty request.
                verdict.headers |= self._limits_of(model).headers(protocol, self.behaviour)
        for tally in counted:
            tally.requests += 1
            tally.statuses[status] = tally.statuses.get(status, 0) + 1
            tally.first_at, tally.last_at = tally.first_at or now, now
            if verdict.fault:
                tally.faults[verdict.fault] = tally.faults.get(verdict.fault, 0) + 1
        if self.behaviour.record:
            reply, lowered = verdict.reply, {name.lower(): value for name, value in headers.items()}
            asked = (protocol.name, path, lowered, key, body, now, batched, model, prompt, markers)
            given = (reply.text, None, reply.usage.prompt, reply.usage.output) if reply else None
            self.received.append(
                Received(*asked, status, verdict.fault, *(given or (None, verdict.refusal.message, 0, 0)))
            )
        return verdict, tallies

    def _limits_of(self, model):
        if model not in self._limits:
            self._limits[model] = Limits(self.behaviour)
        return self._limits[model]

    def _check_model(self, model):
        require(model, "You must provide a model parameter.", "model")
        models = self.behaviour.models
        if model not in models if models is not None else "missing" in model:
            raise Refusal(404, f"The model `{model}` does not exist.", kind="wrong_model")

    def _decide(self, verdict, protocol, key, digest, prompt, markers, batched):
        """Fills in the verdict and returns the tokens counted against the limit, or raises the refusal."""
        behaviour, call = self.behaviour, verdict.call
        if behaviour.credit is not None and behaviour.credit <= 0:
            raise Refusal(429, "Out of credit.", kind="no_credit")
        if behaviour.context_tokens and call.prompt_tokens > behaviour.context_tokens:
            raise Refusal(400, "Too long.", kind="context_length")
        index, rule = self._rule_for(call, prompt, key)
        fault_chance, delay_chance = self._chances(digest)
        question = (tuple(markers) or call.texts[0][:4000]) if behaviour.faults else None
        verdict.fault = verdict.fault or rule.get("fault") or self._chance_fault(fault_chance, question)
        reply = replies.compose(call, prompt, markers, rule, verdict.fault, behaviour.reply_tokens)
        self._count_input(call, reply.usage)
        if fixed := rule.get("usage") or behaviour.usage:
            reply.usage = Usage(**fixed)
        limited = 0
        if (behaviour.rpm or behaviour.tpm) and not batched:
            limited = protocol.limited_tokens(call, reply.usage)
            try:
                verdict.headers = self._limits_of(call.model).admit(protocol, limited, behaviour)
            except Refusal:
                # The limit stands in front of the model, so the call uses up no rule and meets no fault.
                verdict.fault = None
                self._rule_matches[index] -= 1
                raise
        self._times_seen[digest] += 1
        if verdict.fault:
            self._fault_streaks[question] += 1
        else:
            self._fault_streaks.pop(question, None)
        self._refuse_on_purpose(verdict, protocol, rule, delay_chance)
        delay = rule.get("delay", behaviour.delay)
        verdict.delay = delay[0] + (delay[1] - delay[0]) * delay_chance if isinstance(delay, list) else delay
        verdict.reply, verdict.hold = reply, rule.get("hold", False)
        verdict.headers |= rule.get("headers", {})
        return limited

    def _rule_for(self, call, prompt, key):
        for index, rule in enumerate(self.behaviour.rules):
            if replies.matches(rule, call, prompt, key):
                used = self._rule_matches[index] - rule.get("skip", 0)
                if used < rule.get("times", used + 1):
                    self._rule_matches[index] += 1
                    if used >= 0:
                        return index, rule
        return None, {}

    def _chances(self, digest):
        salt = b"%d %d" % (self.behaviour.seed, self._times_seen[digest])
        first, second = struct.unpack("II", hashlib.blake2b(digest + salt, digest_size=8).digest())
        return first / 2**32, second / 2**32

    def _chance_fault(self, chance, question):
        cap = self.behaviour.fault_streak
        for fault, rate in self.behaviour.faults.items():
            if chance < rate:
                return fault if rate >= 1 or cap is None or self._fault_streaks[question] < cap else None
            chance -= rate
        return None

    def _refuse_on_purpose(self, verdict, protocol, rule, chance):
        if "status" in rule:
            message = rule.get("message", "The provider refused this request.")
            raise Refusal(rule["status"], message, code=rule.get("code"), headers=rule.get("headers"))
        if verdict.fault == "server_error":
            statuses = protocol.server_errors
            raise Refusal(statuses[int(chance * len(statuses))], "The server had an error with your request.")
        if verdict.fault == "rate_limit":
            raise Refusal(429, "Rate limit reached.", headers=wait_headers(protocol, self.behaviour, 1))
        if verdict.fault in FREE_FAULTS:
            raise Refusal(400, rule.get("message", "The provider refused this request."), kind=verdict.fault)

    def _count_input(self, call, usage):
        prefix = count_tokens(call.cacheable)
        if prefix >= self.behaviour.cache_from_tokens:
            if (call.model, call.cacheable) in self._cached_prefixes:
                usage.cache_read = prefix
            elif call.writes_cache:
                usage.cache_write = prefix
        usage.input = call.prompt_tokens - usage.cache_read - usage.cache_write

    def _charge(self, verdict, digest, limited, tallies):
        call, usage = verdict.call, verdict.reply.usage
        if self.behaviour.credit is not None:
            self.behaviour.credit -= 1
        if count_tokens(call.cacheable) >= self.behaviour.cache_from_tokens:
            self._cached_prefixes.add((call.model, call.cacheable))
        good = verdict.fault not in UNUSABLE_FAULTS and verdict.reply.finish in ("stop", "tool_calls")
        repeat = good and digest in self._answered_well
        if good:
            self._answered_well.add(digest)
        for tally in tallies:
            tally.billed += 1
            tally.first_billed_at = tally.first_billed_at or time.time()
            tally.good += good
            tally.paid_repeats += repeat
            tally.prompt_tokens += usage.prompt
            tally.completion_tokens += usage.output
            tally.cache_read_tokens += usage.cache_read
            tally.cache_write_tokens += usage.cache_write
            tally.reasoning_tokens += usage.reasoning
            tally.limited_tokens += limited
