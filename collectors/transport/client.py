"""Sends requests straight to an httpx transport.

`httpx.Client` would double the cost of a scrape with work on redirects, logins and hooks, none of which is used here.
"""

import functools
from collections.abc import Mapping

import httpx


class Client:
    """Thread-safe."""

    def __init__(self, transport: httpx.HTTPTransport, headers: httpx.Headers) -> None:
        self._transport, self._headers = transport, headers
        self._parsed = functools.lru_cache(maxsize=16)(httpx.URL)
        self._cookies = httpx.Cookies()  # a load balancer may keep a client on one server with them

    def send(
        self,
        method: str,
        url: str,
        body: Mapping[str, object] | None,
        more_headers: Mapping[str, str] | None,
        extensions: Mapping[str, object],
    ) -> httpx.Response:
        """Returns once the headers have come. The caller reads the body, and closes the response."""
        headers = self._headers
        if more_headers:
            headers = headers.copy()
            headers.update(more_headers)
        request = httpx.Request(
            method, self._parsed(url), json=body, headers=headers, cookies=self._cookies, extensions=extensions
        )
        response = self._transport.handle_request(request)
        response.request = request
        if "set-cookie" in response.headers:
            self._cookies.extract_cookies(response)
        return response
