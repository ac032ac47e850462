"""Any other OpenAI-compatible server: it has a model and can be probed, and exposes nothing live."""

from phasetop.collectors.engines.adapter import Adapter, NotReady, all_missing
from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.transport.json_fields import field


class OpenAi(Adapter):
    engine = "openai"
    paths = frozenset({"/v1/models"})
    lists_every_model = False  # some load any model that a request names

    def read(self) -> EngineReading:
        reply = self.served(self.get("/v1/models"))
        if field(reply.json(), "data") is None:
            label = self.connection.endpoint.address.label
            raise NotReady("no_metrics", f"{label}/v1/models is not a model list. Check the URL.")
        self.info = self.listed_model(reply.json())
        message = "This engine exposes no live figures. Measure its speed with the probe: p, or `phasetop probe`."
        return EngineReading(reply.received_s, "no_metrics", message, self.info, quirks=all_missing(message))
