"""Calls with a token that the Python SDK has narrowed and sealed, which its runner cannot do.

Usage: narrowed_caller.py CALC_PEER AGENT_PEER. Prints what each call gave.
"""

import json
import os
import sys

import trio
from agent_mesh import AgentMesh
from agent_mesh._proto import agentmesh_pb2 as pb


async def main(calc_peer: str, agent_peer: str) -> None:
    member = AgentMesh.enroll(
        os.environ["AGENTMESH_CONTROL_PLANE_URL"],
        bootstrap_token_path=os.environ["AGENTMESH_BOOTSTRAP_TOKEN_PATH"],
    )
    add = pb.TaskRule(allowed_services=["mcp://calc"], operation={"allowed_tools": ["add"]})
    read = pb.TaskRule(allowed_services=["a2a://*"], operation={"allowed_methods": ["GET"]})
    results: dict[str, object] = {}
    async with member.join() as session:
        narrowed = session.attenuate(pb.TaskAuthorizationRule(name="t", rules=[add, read])).seal()
        for tool in ["add", "echo"]:
            try:
                result = await narrowed.call_tool(calc_peer, "mcp://calc", tool, {"a": 2, "b": 3})
                results[tool] = result.text
            except Exception as error:
                results[tool] = repr(error)
        for method in ["GET", "POST"]:
            response = await narrowed.request(agent_peer, "a2a://agent", "/x", method=method)
            results[method] = response.status
    print(json.dumps(results), flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
