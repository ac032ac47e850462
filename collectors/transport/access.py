"""What it takes to reach a server behind a gateway: headers, certificates, and the place of its metrics."""

import os
import ssl
from typing import NoReturn

import httpx

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.records import Private

Header = tuple[str, str]


class AccessError(Exception):
    """A certificate or key file cannot be used. Its str is a sentence for the user."""


class Access(Private, frozen=True):
    ca_file: str | None = None
    cert: str | None = None  # the client's certificate, with its key unless `cert_key` has that
    cert_key: str | None = None
    headers: tuple[Header, ...] = ()
    metrics_path: str | None = None  # from the host's root if it starts with a slash, else below the address's prefix
    may_scrape: bool = True  # if not, llama-server's /metrics is left to other scrapers

    def header(self, name: str) -> str | None:
        return next((value for given, value in self.headers if given.lower() == name.lower()), None)


def tls_context(access: Access) -> ssl.SSLContext:
    """Raises AccessError."""
    try:
        context = ssl.create_default_context(cafile=access.ca_file) if access.ca_file else httpx.create_ssl_context()
    except OSError as error:
        path = access.ca_file or os.environ.get("SSL_CERT_FILE")
        setting = "--ca-file" if access.ca_file else "SSL_CERT_FILE"
        raise AccessError(f"{plain_text(path)} is not a readable PEM certificate. Check {setting}.") from error
    if access.cert:
        _add_client_certificate(context, access.cert, access.cert_key)
    elif access.cert_key:
        raise AccessError("--cert-key is the key of a client certificate. Give the certificate with --cert.")
    return context


def _add_client_certificate(context: ssl.SSLContext, cert: str, key: str | None) -> None:
    shown_cert, shown_key = plain_text(cert), plain_text(key or cert)

    def refuse_to_ask() -> NoReturn:  # OpenSSL would ask on the terminal, from under the dashboard
        raise AccessError(f"{shown_key} needs a passphrase. Save a copy without one: openssl pkey -in KEY -out COPY.")

    try:
        context.load_cert_chain(cert, key, refuse_to_ask)
    except ssl.SSLError as error:
        if "MISMATCH" in str(error):
            raise AccessError(f"{shown_key} is not the key of {shown_cert}. Check --cert-key.") from error
        if key:
            raise AccessError(f"{shown_cert} must be a PEM certificate, and {shown_key} its PEM key.") from error
        raise AccessError(f"{shown_cert} lacks a PEM certificate or its key. Give the key with --cert-key.") from error
    except OSError as error:
        raise AccessError(f"{shown_cert} or its key cannot be read: {error.strerror}.") from error
