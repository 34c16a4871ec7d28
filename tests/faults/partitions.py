"""Workers in network namespaces of their own, each with one cable to Redis and one to the provider.

It needs Linux, and a process that was started under `OWN_NETWORK`, so that the machine's network is left alone.
"""

import subprocess

from tests.faults.support import Proxy
from tests.harness import COMMAND, Process, Site

OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
CABLES = ("redis", "provider")


def ip(*words, inside=()):
    subprocess.run([*inside, "ip", *map(str, words)], check=True)


class Machine:
    def __init__(self, number):
        holding = ["unshare", "--net", "sh", "-c", "echo made; exec cat"]
        self.holder = Process(holding, stdin=subprocess.PIPE).wait_for("made")
        self.inside = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        self.worker = None
        self.addresses, self._names = {}, {}
        for index, cable in enumerate(CABLES):
            name, network = f"{cable}{number}", f"10.{number}.{index}"
            ip("link", "add", "name", name, "type", "veth", "peer", "name", cable, "netns", self.holder.pid)
            for end, device, inside in ((1, name, ()), (2, cable, self.inside)):
                ip("address", "add", f"{network}.{end}/24", "dev", device, inside=inside)
                ip("link", "set", "dev", device, "up", inside=inside)
            self.addresses[cable], self._names[cable] = f"{network}.1", name

    def plug(self, cable, state):
        """`state` is "up" or "down". The far end goes, so the worker's packets are lost with no refusal."""
        ip("link", "set", "dev", self._names[cable], state)


class SpreadSite(Site):
    def __init__(self, folder, provider, redis, machines, **settings):
        super().__init__(folder, provider, redis, **settings)
        self.machines = [Machine(number) for number in range(machines)]
        self._variables = {}
        for machine in self.machines:
            self._stack.callback(machine.holder.kill)
            hosts = [machine.addresses[cable] for cable in CABLES]
            ways = [self._stack.enter_context(Proxy(*each)) for each in zip((redis, provider), hosts, strict=True)]
            self._variables[machine] = {
                "FANFOLD_REDIS_URL": f"redis://{hosts[0]}:{ways[0].port}/0",
                "OPENAI_BASE_URL": f"http://{hosts[1]}:{ways[1].port}/v1",
                "no_proxy": "*",
            }

    def start(self, *arguments, env=None, **options):
        machine = next(each for each in self.machines if not each.worker or each.worker.returncode is not None)
        machine.worker = self.spawn([*machine.inside, COMMAND, *arguments], env | self._variables[machine], **options)
        return machine.worker
