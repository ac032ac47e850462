"""A real nginx on loopback, and the certificates to put on both sides of it."""

import base64
import hashlib

import trustme

from bench.engines import free_port, start
from tests.live.programs import program

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  {outside}
  server {{ listen 127.0.0.1:{ready_port}; return 200; }}
  server {{ listen 127.0.0.1:{port} {ssl}; {inside} }}
}}
"""


def start_nginx(folder, inside, outside=""):
    """`inside` is the body of its one server. It speaks HTTPS if that names a certificate."""
    port, ready_port, ssl = free_port(), free_port(), "ssl" * ("ssl_certificate" in inside)
    config = folder / "nginx.conf"
    config.write_text(_CONFIG.format(port=port, ready_port=ready_port, ssl=ssl, inside=inside, outside=outside))
    command = [program("nginx"), "-p", folder, "-c", config, "-e", "stderr"]
    server = start(command, ready_port, "/", folder / "nginx.log")
    server.url = f"{'https' if ssl else 'http'}://127.0.0.1:{port}"
    return server


def basic_auth(folder, user, password):
    """The directives that ask for this login."""
    digest = base64.b64encode(hashlib.sha1(password.encode()).digest()).decode()
    (folder / "users").write_text(f"{user}:{{SHA}}{digest}\n")
    return f"auth_basic llm; auth_basic_user_file {folder / 'users'};"


class Certificates:
    """A CA in `ca.pem`, and what it has signed."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._authority, self.ca = folder, trustme.CA(), folder / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca)

    def issue(self, name):
        """The paths of a certificate and of its key."""
        issued, cert, key = self._authority.issue_cert(name), self._folder / f"{name}.pem", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return cert, key

    def directives(self, name, verify_client=False):
        cert, key = self.issue(name)
        clients = f"ssl_client_certificate {self.ca}; ssl_verify_client on;" * verify_client
        return f"ssl_certificate {cert}; ssl_certificate_key {key}; {clients}"
