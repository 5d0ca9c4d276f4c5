"""Follows one long tool of server-everything and cancels another, which the runner cannot do.

Usage: long_caller.py PEER STEPS. Prints a line once the first is under way, and one at the end.
"""

import json
import os
import sys

import trio
from agent_mesh import AgentMesh

TOOL = "trigger-long-running-operation"


async def main(peer: str, steps: str) -> None:
    member = AgentMesh.enroll(
        os.environ["AGENTMESH_CONTROL_PLANE_URL"],
        bootstrap_token_path=os.environ["AGENTMESH_BOOTSTRAP_TOKEN_PATH"],
    )
    seen: list[list[float | None]] = []
    abandoned = trio.CancelScope()

    async def follow(done: float, total: float | None, _: str | None) -> None:
        if not seen:
            print(json.dumps({"started": True}), flush=True)
        seen.append([done, total])

    async def abandon(*_: object) -> None:
        abandoned.cancel()

    async with member.join() as session, session.open_mcp(peer, "mcp://everything") as (mcp, _):
        await mcp.call_tool(TOOL, {"duration": 4, "steps": int(steps)}, progress_callback=follow)
        with abandoned:
            await mcp.call_tool(TOOL, {"duration": 600, "steps": 6000}, progress_callback=abandon)
        after = await mcp.call_tool("echo", {"message": "python"})
    print(json.dumps({"progress": seen, "after": after.content[0].text}), flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
