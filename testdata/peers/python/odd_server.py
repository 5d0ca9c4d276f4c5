"""A server with one oddity. Its tool `hello` says "hi".

Usage: stdio CASE, or http. Over HTTP, the path is /CASE/CLIENT.
"""

import gzip
import json
import queue
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
HI = {"type": "text", "text": "hi"}
HELLO = {"name": "hello", "inputSchema": {"type": "object"}}
OPENED = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "odd", "version": "1"},
}


def nested(depth: int) -> Any:
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def neighbour(**members: Any) -> Json:
    return {"tools/list": {"tools": [{**HELLO, "name": "odd", **members}, HELLO]}}


def result(**members: Any) -> Json:
    return {"tools/call": {"content": [HI], **members}}


# What a case answers in place of the usual result, by method.
RESULTS: dict[str, Json] = {
    "plain": {},
    "oldest_revision": {"initialize": {**OPENED, "protocolVersion": "2024-10-07"}},
    "no_capabilities": {"initialize": {**OPENED, "capabilities": {}}},
    "null_capabilities": {"initialize": {**OPENED, "capabilities": {"tools": None}}},
    "null_instructions": {"initialize": {**OPENED, "instructions": None}},
    "empty_cursor": {"tools/list": {"tools": [HELLO], "nextCursor": ""}},
    "null_cursor": {"tools/list": {"tools": [HELLO], "nextCursor": None}},
    "tool_twice": {"tools/list": {"tools": [HELLO, HELLO]}},
    "tool_with_nulls": neighbour(description=None, annotations=None, outputSchema=None, title=None),
    "tool_with_spaces": neighbour(name="an odd/name"),
    "tool_with_no_schema": neighbour(inputSchema=None),
    "schema_with_no_type": neighbour(inputSchema={}),
    "schema_with_booleans": neighbour(inputSchema={"type": "object", "properties": {"a": True}}),
    "schema_with_nulls": neighbour(inputSchema={"type": "object", "required": None}),
    "schema_with_a_list": neighbour(inputSchema={"type": "object", "properties": []}),
    "output_of_an_array": neighbour(outputSchema={"type": "array"}),
    "output_with_lost_ref": neighbour(outputSchema={"type": "object", "$ref": "#/$defs/gone"}),
    "output_with_odd_type": neighbour(
        outputSchema={"type": "object", "properties": {"a": {"type": "int"}}}
    ),
    "output_with_python_regex": neighbour(
        outputSchema={"type": "object", "properties": {"a": {"pattern": "(?P<x>a)\\Z"}}}
    ),
    "output_from_openapi": neighbour(
        outputSchema={"type": "object", "properties": {"a": {"nullable": True, "required": True}}}
    ),
    "hints_as_words": neighbour(annotations={"readOnlyHint": "true"}),
    "icon_with_one_size": neighbour(icons=[{"src": "data:,", "sizes": "48x48"}]),
    "description_cut_in_an_emoji": neighbour(description="\ud83d"),
    "null_members": result(isError=None, structuredContent=None, _meta=None),
    "null_annotations": result(content=[{**HI, "annotations": None, "_meta": None}]),
    "text_with_no_type": result(content=[{"text": "hi"}]),
    "unknown_members": result(content=[{**HI, "new": 1}], new=1),
    "error_flag_as_number": result(isError=0),
    "not_a_number": result(structuredContent={"a": float("nan"), "b": float("-inf")}),
    "huge_integer": result(structuredContent={"a": 10**400}),
    "deep": result(structuredContent=nested(150)),
    "cut_in_an_emoji": result(structuredContent={"a": "\ud83d"}),
    "structured_array": result(structuredContent=[1]),
    "unknown_result_type": result(resultType="final"),
}

# What a case does to the bytes of each answer.
SPELLINGS: dict[str, Callable[[bytes], bytes]] = {
    "id_as_string": lambda text: re.sub(rb'"id": (\d+)', rb'"id": "\1"', text),
    "id_as_float": lambda text: re.sub(rb'"id": (\d+)', rb'"id": \1.0', text),
    "null_error": lambda text: text[:-1] + b', "error": null}',
    "null_method": lambda text: text[:-1] + b', "method": null}',
    "echoed_params": lambda text: text[:-1] + b', "params": []}',
    "unknown_envelope_member": lambda text: text[:-1] + b', "took": 1}',
    "repeated_member": lambda text: text[:-1] + b', "jsonrpc": "2.0"}',
    "latin_1": lambda text: text[:-2] + b', "note": "caf\xe9"}}',
    "byte_order_mark": lambda text: b"\xef\xbb\xbf" + text,
    "spaces_around": lambda text: b" \t" + text + b" ",
    "batch_of_one": lambda text: b"[" + text + b"]",
}

# What a case writes to stdout for each answer.
LINES: dict[str, bytes] = {
    "crlf": b"%s\r\n",
    "blank_lines": b"\n\r\n%s\n\n",
    "logs": b'ready\n{"level": 30, "id": 2, "error": "x"}\n[1]\n%s\n',
    "binary_log": b"\x00\xff\xfe\n%s\n",
    "unfinished_log": b"working...%s\n",
    "stray_answer": b'{"jsonrpc": "2.0", "id": 9999, "result": {}}\n%s\n',
    "stray_error": b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":""}}\n%s\n',
    "bad_notices": b'{"jsonrpc": "2.0", "method": "notifications/progress", "params": {}}\n'
    b'{"jsonrpc": "2.0", "method": "new", "params": [1]}\n%s\n',
    "asks_first": b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n%s\n',
}

# What a case's stream of events is for each answer.
EVENTS: dict[str, bytes] = {
    "events": b"event: message\ndata: %s\n\n",
    "events_with_cr": b"data:%s\r\r",
    "events_with_a_mark": b"\xef\xbb\xbfdata: %s\n\n",
    "events_with_odd_fields": b"x-trace: 1\nhello\nretry: soon\nid: 1\nid: 2\ndata: %s\n\n",
    "events_with_pings": b": hi\n\nevent: ping\ndata: alive\n\ndata:\n\ndata: %s\n\n",
    "events_with_garbage": b"data: starting\n\ndata: %s\n\ndata: [DONE]\n\n",
    "events_on_two_lines": b"data:\ndata: %s\n\n",
    "events_with_no_blank_line": b"data: %s\n",
}

ONLY_HTTP = [
    "gzip",
    "gzip_events",
    "deflate",
    "charset",
    "status_201",
    "redirect",
    "notices_get_200",
    "notices_get_400",
    "get_is_500",
    "get_is_a_page",
    "needs_user_agent",
    "late_session_id",
    "answers_on_own_stream",
    "legacy",
]
ON_STDIO = [*RESULTS, *SPELLINGS, *LINES]
OVER_HTTP = ["plain", *SPELLINGS, *EVENTS, *ONLY_HTTP]


def answer(case: str, request: Json) -> bytes | None:
    if "method" not in request or "id" not in request:
        return None
    usual = {"initialize": OPENED, "tools/list": {"tools": [HELLO]}, **result(), "ping": {}}
    found = {**usual, **RESULTS.get(case, {})}.get(request["method"])
    unknown = {"error": {"code": -32601, "message": "no such method"}}
    outcome = unknown if found is None else {"result": found}
    text = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode()
    return SPELLINGS.get(case, bytes)(text)


def serve_stdio(case: str) -> None:
    for line in sys.stdin.buffer:
        if text := answer(case, json.loads(line)):
            sys.stdout.buffer.write(LINES.get(case, b"%s\n") % text)
            sys.stdout.buffer.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # The answers for each case's latest open stream.
    streams: dict[str, queue.Queue[bytes]] = defaultdict(queue.Queue)

    def log_message(self, *_: Any) -> None:
        pass

    def send(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        usual = {"content_type": "application/json", "content_length": str(len(body))}
        for name, value in (usual | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_DELETE(self) -> None:
        self.send(405)

    def do_GET(self) -> None:
        case, client = self.path.split("/")[1:3]
        if case == "get_is_a_page":
            return self.send(200, b"<html>", content_type="text/html")
        if case not in ["legacy", "answers_on_own_stream"]:
            return self.send(500 if case == "get_is_500" else 405)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if case == "legacy":
            self.wfile.write(f": hi\n\nevent: endpoint\ndata: /legacy/{client}/in\n\n".encode())
        while True:
            self.wfile.write(b"data: %s\n\n" % self.streams[case + client].get())

    def do_POST(self) -> None:
        case, client = self.path.split("/")[1:3]
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        opens = request.get("method") == "initialize"
        text = answer(case, request)
        if case == "needs_user_agent" and not self.headers["user-agent"]:
            self.send(403)
        elif case == "redirect" and not self.path.endswith("/"):
            self.send(307, location=self.path + "/")
        elif case == "legacy" and not self.path.endswith("/in"):
            self.send(405)
        elif text is None:
            self.send({"notices_get_200": 200, "notices_get_400": 400}.get(case, 202))
        elif case == "legacy" or (case == "answers_on_own_stream" and not opens):
            self.streams[case + client].put(text)
            self.send(202)
        elif case == "late_session_id":
            is_known = request["method"] != "tools/call" or self.headers["mcp-session-id"] == "2"
            self.send(200 if is_known else 400, text, mcp_session_id="1" if opens else "2")
        else:
            self.send_answer(case, text)

    def send_answer(self, case: str, text: bytes) -> None:
        events = {"content_type": "text/event-stream"}
        if case in EVENTS:
            self.send(200, EVENTS[case] % text, **events)
        elif case == "gzip_events":
            self.send(
                200, gzip.compress(EVENTS["events"] % text), content_encoding="gzip", **events
            )
        elif case == "gzip":
            self.send(200, gzip.compress(text), content_encoding="gzip")
        elif case == "deflate":
            self.send(200, zlib.compress(text), content_encoding="deflate")
        elif case == "charset":
            self.send(200, text, content_type="Application/JSON; charset=UTF-8")
        else:
            self.send(201 if case == "status_201" else 200, text, mcp_session_id="1")


def serve_http() -> None:
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}"}), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve_stdio(sys.argv[2]) if sys.argv[1] == "stdio" else serve_http()
