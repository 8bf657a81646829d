"""Just enough of an HTTP client."""

import http.client
import json
from typing import Any


def request(port: int, line: str, headers: dict[str, str] | None = None) -> tuple[int, Any]:
    """The status, or 0 if nothing answers, and the body: parsed if it is JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        method, path = line.split(" ")
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type", "") else text
    except (OSError, http.client.HTTPException):
        return 0, None
    finally:
        connection.close()
