"""Makes a worker put every message on the queue twice."""

from kombu.transport.redis import Channel

put = Channel._put


def put_twice(*arguments, **options):
    put(*arguments, **options)
    put(*arguments, **options)
    print("doubled", flush=True)


Channel._put = put_twice
