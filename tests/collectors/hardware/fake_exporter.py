from types import SimpleNamespace

from phasetop.collectors.transport.http import Reply


class FakeExporter:
    """Stands where an Endpoint does."""

    address = SimpleNamespace(label="gpu-box:9400")

    def __init__(self, text, status=200):
        self.text, self.status = text, status

    def get(self, path):
        if isinstance(self.text, Exception):
            raise self.text
        return Reply(self.status if path == "/metrics" else 404, self.text, 0, 0)
