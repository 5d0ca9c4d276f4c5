"""Adds a bearer token to each request, for a client that cannot. Usage: URL TOKEN."""

import asyncio
import json
import sys
from contextlib import suppress
from urllib.parse import urlsplit


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()
    writer.close()


async def main(url: str, token: str) -> None:
    target = urlsplit(url)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            head = [line for line in head if not line.lower().startswith("connection:")]
            # One request for each connection, so that there is only one head to change.
            head += [f"Authorization: Bearer {token}", "Connection: close", "", ""]
            answers, requests = await asyncio.open_connection(target.hostname, target.port)
            requests.write("\r\n".join(head).encode())
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    print(json.dumps({"url": f"http://127.0.0.1:{port}{target.path}"}), flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
