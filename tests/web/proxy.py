"""nginx with TLS in front of a server, under a path of its own and with nginx's own limit on uploads."""

import shutil
import socket

import trustme

from tests.harness import eventually, free_port

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path other; scgi_temp_path other; uwsgi_temp_path other;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate site.pem;
        ssl_certificate_key site.pem;
        location /fanfold/ {{
            if (-f {folder}/refuse-429) {{ return 429; }}
            if (-f {folder}/refuse-404) {{ return 404; }}
            proxy_pass {upstream}/;
        }}
    }}
}}
"""


class Proxy:
    def __init__(self, server):
        program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
        assert program, "These tests need nginx on the PATH. `make test-full` installs it."
        port, site = free_port(), server.site
        self._folder = site.folder / f"nginx-{port}"
        config = site.write(
            self._folder / "nginx.conf", _CONFIG.format(port=port, upstream=server.url, folder=self._folder)
        )
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self._folder / "site.pem")
        self._process = site.spawn([program, "-p", self._folder, "-c", config, "-e", "stderr"])
        self.url = f"https://127.0.0.1:{port}/fanfold"
        eventually(lambda: self._is_listening(port))

    def _is_listening(self, port):
        assert self._process.returncode is None, str(self._process)
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    def refuse(self, status):
        """Until the file that this gives is removed."""
        (path := self._folder / f"refuse-{status}").touch()
        return path

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
