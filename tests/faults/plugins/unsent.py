"""Prints, at each chord, how many jobs have slices that the store lists but that have not been sent."""

import os

import redis

from fanfold.cluster.worker import Worker

client = redis.Redis.from_url(os.environ["FANFOLD_REDIS_URL"], decode_responses=True)
send_chord, sent = Worker._send_chord, set()


def send_and_count(worker, job, slices):
    listed = client.keys(f"{os.environ['FANFOLD_NAMESPACE']}:job:*:slices")
    print("unsent", len({key.split(":")[-2] for key in listed} - sent), flush=True)
    sent.add(job)
    send_chord(worker, job, slices)


Worker._send_chord = send_and_count
