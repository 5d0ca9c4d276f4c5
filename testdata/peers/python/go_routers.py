"""Routers that run go-libp2p, on a development mesh."""

import os
from typing import Any

from processes import Mesh, Process, wait_until

TCP, QUIC = "/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"
LISTEN = {"tcp": TCP, "ws": f"{TCP}/ws", "quic": f"{QUIC},{TCP}"}


def go_router(mesh: Mesh, transport: str = "tcp", state: str = "", **settings: str) -> Process:
    token = mesh.operate("router-token")
    settings.update(bootstrap_token_path=token, sdk_listen_addrs=LISTEN[transport])
    router = mesh.start([os.environ["GO_PEER"], "router"], state, **settings)
    assert router.ready
    return router


def subscribed(router: Process, *members: Any) -> None:
    ids = {member.peer_id for member in members}
    wait_until(lambda: ids <= set(router.ok("status")["subscribers"] or []))
