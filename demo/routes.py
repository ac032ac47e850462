"""The simulated server's HTTP routes, the same over a socket and on virtual time."""

from collections.abc import Mapping
from typing import Any

from phasetop.collectors.transport.http import parse_json
from phasetop.demo.generation import Generation, prompt_text
from phasetop.demo.response import BadRequest, Response, error_response, json_response
from phasetop.demo.simulation import Simulation
from phasetop.demo.tokenizer import pieces, token_ids

VERSION = "0.35.0"


class Routes:
    """`plain` leaves only what every OpenAI-compatible server has."""

    def __init__(self, simulation: Simulation, plain: bool) -> None:
        self._simulation = simulation
        self._plain = plain
        self._model_name = simulation.scenario.model.name
        self._context_limit = simulation.scenario.engine.longest_request_tokens

    def answer(self, method: str, path: str, body: bytes = b"") -> Response:
        try:
            return self._answer(f"{method} {path.partition('?')[0].rstrip('/')}", body)
        except BadRequest as error:
            return error_response(error)

    def _answer(self, route: str, body: bytes) -> Response:
        match route:
            case "GET /v1/models":
                return self._models()
            case "POST /v1/chat/completions" | "POST /v1/completions":
                return Generation(self._simulation, self._parsed(body), "/chat/" in route, self._plain)
            case "GET /metrics" if not self._plain:
                text = self._simulation.metrics.exposition()
                return Response(200, "text/plain; version=0.0.4; charset=utf-8", text.encode())
            case "GET /version" if not self._plain:
                return json_response({"version": VERSION})
            case "GET /health" if not self._plain:
                return Response(200, "text/plain")
            case "POST /tokenize" if not self._plain:
                return self._tokenize(self._parsed(body))
        return json_response({"detail": "Not Found"}, 404)

    def _parsed(self, body: bytes) -> Mapping[str, Any]:
        parsed = parse_json(body)
        if not isinstance(parsed, dict):
            raise BadRequest("The body must be a JSON object.")
        if parsed.get("model") not in (None, "", self._model_name):
            raise BadRequest(f"That model does not exist. This server has {self._model_name}.", 404)
        return parsed

    def _models(self) -> Response:
        model: dict[str, object] = {"id": self._model_name, "object": "model", "owned_by": "simulation"}
        if not self._plain:
            model.update(owned_by="vllm", root=self._model_name, parent=None, max_model_len=self._context_limit)
        return json_response({"object": "list", "data": [model]})

    def _tokenize(self, body: Mapping[str, Any]) -> Response:
        tokens = token_ids(pieces(prompt_text(body, chat="messages" in body)))
        return json_response({"count": len(tokens), "max_model_len": self._context_limit, "tokens": tokens})
