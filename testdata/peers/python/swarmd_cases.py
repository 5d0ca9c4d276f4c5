"""Invented webhooks and server names, with what swarmd-sdk makes of them."""

import base64
import hmac
from typing import Any
from uuid import UUID

from swarmd_sdk import McpServerInfo, WebhookVerificationError, mcp_tool_namespace, verify_webhook

NOW, SECRET, BODY = 1_750_000_000, "0a1b-sécret", b'{"n": 1}\r\n\xff'
SERVER = "0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9"
REFUSALS = {
    "secret": "no_secret",
    "missing": "missing_header",
    "window": "outside_window",
    "timestamp": "bad_timestamp",
    "signature": "bad_signature",
}


def signed(timestamp: object, body: bytes = BODY, secret: str = SECRET) -> dict[str, str]:
    mac = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256")
    return {"X-Swarmd-Timestamp": str(timestamp), "X-Swarmd-Signature": mac.hexdigest()}


def webhook(name: str, headers: dict[str, str], secret: str = SECRET) -> dict[str, Any]:
    refusal = None
    try:
        verify_webhook(headers, BODY, secret, now_seconds=NOW)
    except WebhookVerificationError as error:
        refusal = next(label for word, label in REFUSALS.items() if word in str(error).lower())
    case = {"id": name, "secret": secret, "headers": headers, "now": NOW}
    return {**case, "body_base64": base64.b64encode(BODY).decode(), "refusal": refusal}


def swarmd_vectors() -> dict[str, Any]:
    shouted = {name: value.upper() for name, value in signed(NOW).items()}
    webhooks = [webhook(f"{off:+} s", signed(NOW + off)) for off in (-301, -300, 0, 300, 301)] + [
        webhook("another body", signed(NOW, b"{}")),
        webhook("another secret", signed(NOW, secret="other")),
        webhook("upper case", shouted),
        webhook("a date", signed("2025-06-15")),
        webhook("a huge time", signed(10**30)),
        webhook("no headers", {}),
        webhook("no secret", signed(NOW, secret=""), ""),
    ]
    names = ["wiki", "", " a.b/c ", "naïve", "nai\u0308ve", "地図🗺", "x" * 80]
    servers = [McpServerInfo(mcpServerId=UUID(SERVER), name=name) for name in names]
    namespaces = [
        {"name": server.name, "server_id": SERVER, "expected": mcp_tool_namespace(server)}
        for server in servers
    ]
    return {"webhook": webhooks, "namespace": namespaces}
