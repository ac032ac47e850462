"""An HTTP response, apart from whatever carries it."""

import json


class Response:
    """A body that is ready at once. A generation's comes in parts as the simulation advances."""

    def __init__(self, status: int, content_type: str, body: bytes = b"") -> None:
        self.status = status
        self.content_type = content_type
        self.body = body

    @property
    def complete(self) -> bool:
        """Whether `take` has given everything."""
        return not self.body

    @property
    def ready(self) -> bool:
        """Whether `take` has anything to give."""
        return bool(self.body)

    def take(self, now_s: float) -> list[tuple[float, bytes]]:
        """The parts that are new since the last call, each with the time at which it was made."""
        body, self.body = self.body, b""
        return [(now_s, body)] if body else []

    def hang_up(self) -> None:
        """The client has gone."""


class BadRequest(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, "application/json", json.dumps(value).encode())


def error_response(error: BadRequest) -> Response:
    kind = "NotFoundError" if error.status == 404 else "BadRequestError"
    described = {"message": str(error), "type": kind, "param": None, "code": error.status}
    return json_response({"error": described}, error.status)
