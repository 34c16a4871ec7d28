"""Starts the provider's process and controls it, over a second port that outages leave alone."""

import functools
import http.client
import json
import subprocess
import sys
from pathlib import Path

from tests.provider.behaviour import Behaviour
from tests.provider.bill import Bill, Received
from tests.provider.signatures import REGION, aws_secret

KEY = "sk-loopback-key"
NO_INSTANCE_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}


@functools.cache
def _private_key():
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return (
        rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    )


class Provider:
    def __init__(self, port=0, **behaviour):
        Behaviour(**behaviour)
        self.port = port
        self._first_behaviour = behaviour
        self._process = None

    def start(self):
        # The child ends when its standard input closes, which happens however this process dies.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.provider", "--port", str(self.port)],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"The provider ended at start, with status {self._process.wait()}.")
        ports = json.loads(line)
        self.pid = self._process.pid
        self.port, self._control_port = ports["port"], ports["controlPort"]
        self.url = self.anthropic_url = f"http://127.0.0.1:{self.port}"
        self.openai_url = f"{self.url}/v1"
        self.configure(**self._first_behaviour)
        return self

    def stop(self):
        if self._process is not None:
            with self._process as process:
                process.kill()
            self._process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def env(self):
        return self.env_for(KEY)

    def env_for(self, key):
        return {
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": self.anthropic_url,
            "ANTHROPIC_API_KEY": key,
        }

    def cloud_env(self, key=KEY):
        """For gemini/ and bedrock/. vertex/ also needs `key_command`, or `google_login`."""
        return {
            **NO_INSTANCE_METADATA,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": key,
            "GOOGLE_VERTEX_BASE_URL": self.url,
            "GOOGLE_CLOUD_PROJECT": "loopback",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": aws_secret(key),
        }

    def google_login(self, folder):
        """Variables that name a service account, whose tokens come from this provider."""
        account = {"type": "service_account", "client_email": "tests@example.com", "project_id": "loopback"}
        path = Path(folder) / "service-account.json"
        path.write_text(json.dumps(account | {"private_key": _private_key(), "token_uri": f"{self.url}/token"}))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}

    def configure(self, **behaviour):
        Behaviour(**behaviour)
        self._command("configure", **behaviour)

    def reset(self, **behaviour):
        self._command("reset")
        if behaviour:
            self.configure(**behaviour)

    def bill(self):
        return Bill.from_json(self._command("bill"))

    def requests(self):
        return [Received(**received) for received in self._command("requests")]

    def wait_for(self, *, key=None, idle=False, timeout=60, **counts):
        """Returns the bill as it stood once the counts were reached."""
        if unknown := set(counts) - {"requests", "answered", "billed", "good", "in_flight", "held", "batches"}:
            raise TypeError(f"The provider cannot wait for {sorted(unknown)}.")
        result = self._command("wait_for", counts=counts, key=key, idle=idle, timeout=timeout)
        bill = Bill.from_json(result["bill"])
        if not result["reached"]:
            raise TimeoutError(f"After {timeout} s the provider had not reached {counts or 'idle'}: {bill}")
        return bill

    def hold(self, after=0):
        self._command("hold", after=after)

    def release(self, count=None):
        self._command("release", count=count)

    def stop_listening(self):
        self._command("stop_listening")

    def listen(self):
        self._command("listen")

    def batches(self):
        """Each batch, oldest first, as {"id", "protocol", "state": running|ended|cancelled|failed, "custom_ids"}."""
        return self._command("batches")

    def kept(self):
        """The ids of what still holds prompts or replies: OpenAI's files and Anthropic's batches."""
        return self._command("kept")

    def running_batches(self):
        """In full, for another provider's `adopt_batches`."""
        return self._command("running_batches")

    def adopt_batches(self, running):
        self._command("adopt_batches", running=running)

    def finish_batches(self):
        """Ends every running batch now."""
        self._command("finish_batches")

    def hold_batch_creation(self):
        """Batches are created but their creators get no response: wait_for(batches=1), then kill the client."""
        self._command("hold_batch_creation")

    def release_batch_creation(self):
        self._command("release_batch_creation")

    def _command(self, name, /, **arguments):
        connection = http.client.HTTPConnection("127.0.0.1", self._control_port)
        try:
            connection.request("POST", f"/{name}", json.dumps(arguments))
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise RuntimeError(f"The provider's {name} failed: {body.decode()}")
        return json.loads(body)
