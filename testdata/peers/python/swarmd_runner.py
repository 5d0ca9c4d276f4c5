"""The commands of the Rust swarmd-runner, on the unmodified swarmd-sdk."""

import json
import os
import socket
import sys
import threading
from typing import Any
from uuid import UUID

import uvicorn
from fastapi import FastAPI
from swarmd_sdk import (
    McpJsonRpcError,
    SwarmDRuntime,
    SwarmDSDKError,
    create_admin_app,
    mcp_tool_namespace,
)

RUNTIME: Any = SwarmDRuntime()
CATALOG: list[str] = []


def refresh() -> None:
    agents = RUNTIME.client.get_agent_subscriptions(UUID(RUNTIME.config.agent_id))
    tools = [
        f"{mcp_tool_namespace(server)}_{tool['name']}"
        for server in RUNTIME.mcp.list_available()
        for tool in RUNTIME.mcp.list_tools(server.mcp_server_id)
    ]
    CATALOG[:] = sorted([agent.name for agent in agents] + tools)


def carry_out(command: dict[str, Any]) -> Any:
    me, client, mcp = UUID(RUNTIME.config.agent_id), RUNTIME.client, RUNTIME.mcp
    match command["cmd"]:
        case "subscriptions":
            agents = client.get_agent_subscriptions(me)
            return [agent.model_dump(mode="json", by_alias=True) for agent in agents]
        case "gateways":
            return client.get_agent_llm_gateway_subscriptions(me)
        case "refresh_card":
            return client.refresh_agent_card(me)
        case "servers":
            return [[str(s.mcp_server_id), mcp_tool_namespace(s)] for s in mcp.list_available()]
        case "tools":
            return mcp.list_tools(UUID(command["server"]))
        case "call":
            return mcp.call_tool(UUID(command["server"]), command["tool"], command.get("args"))
        case "raw":
            return mcp.call(UUID(command["server"]), command["method"])
        case "catalog":
            return CATALOG
    raise ValueError(command)


def main() -> None:
    names = ["agent_id", "client_secret", "base_url", "token_url", "webhook_secret"]
    if os.environ.get("SWARMD_AGENT_ID"):
        RUNTIME.configure(**{name: os.environ[f"SWARMD_{name.upper()}"] for name in names})
    app = FastAPI()
    app.mount("/admin", create_admin_app(RUNTIME, refresh))
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)

    for line in sys.stdin:
        try:
            result = carry_out(json.loads(line))
        except McpJsonRpcError as error:
            result = [type(error).__name__, error.code]
        except SwarmDSDKError as error:
            result = [type(error).__name__]
        print(json.dumps({"ok": True, "result": result}), flush=True)


if __name__ == "__main__":
    main()
