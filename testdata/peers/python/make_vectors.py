"""Writes test vectors with the Python SDK's answers. Usage: make_vectors.py FOLDER"""

import json
import random
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import biscuit_auth
from agent_mesh._proto import agentmesh_pb2 as pb
from agent_mesh.biscuit import attenuate_biscuit, seal_biscuit, verify_peer_biscuit
from agent_mesh.challenges import enroll_challenge
from agent_mesh.discovery import service_key
from agent_mesh.identity import Identity
from agent_mesh.libp2p_http import mesh_interface_url

from authz_cases import CALLER, EXPIRY, KEY, OTHER_KEY, PROVIDER, encode, expiration, generate
from authz_cases import mint as mint_facts
from authz_cases import raw as raw_key
from swarmd_cases import swarmd_vectors


def identities() -> dict[str, Any]:
    def vector(seed: bytes) -> dict[str, str]:
        identity = Identity.from_seed(seed)
        challenge = enroll_challenge(identity.peer_id, 1_800_000_000_123)
        return {
            "public_key": identity.public_key_raw.hex(),
            "peer_id": identity.peer_id,
            "libp2p_private_key": identity.to_libp2p_private_key().hex(),
            "libp2p_public_key": identity.libp2p_public_key.hex(),
            "challenge": challenge.decode(),
            "signature": identity.sign(challenge).hex(),
        }

    return {"vectors": [vector(random.Random(seed).randbytes(32)) for seed in range(4)]}


def service_keys() -> dict[str, Any]:
    services = [("mcp", "calc"), ("a2a", ""), ("inference", "Big_1"), ("egress", "example.com")]
    return {
        "services": [
            {"type": kind, "name": name, "multihash": service_key(kind, name or None).hex()}
            for kind, name in services
        ]
    }


def biscuits() -> dict[str, Any]:
    keys = [raw_key(KEY)]
    holder = [f'node("{CALLER}")', 'role("mesh:role:node")', 'role("auditor")']
    good = mint_facts([expiration(EXPIRY), *holder])
    task = pb.TaskAuthorizationRule(name="t", rules=[pb.TaskRule(allowed_services=["*"])])
    task.expire_time.FromDatetime(EXPIRY - timedelta(days=1))
    narrowed = attenuate_biscuit(bytes(good.to_bytes()), task, keys)
    long_ago = expiration(EXPIRY - timedelta(days=9000))
    tokens: list[tuple[str, Any, str]] = [
        ("a plain credential", good, ""),
        ("a narrowed one ends with its task", narrowed, ""),
        ("a sealed one", seal_biscuit(narrowed, keys), ""),
        ("another's", mint_facts([expiration(EXPIRY), f'node("{PROVIDER}")']), "not bound to peer"),
        (
            "the earlier expiry counts",
            mint_facts([expiration(EXPIRY), long_ago, *holder]),
            "expired",
        ),
        ("no expiry", mint_facts(holder), "no expiration"),
        ("another mesh's", mint_facts([expiration(EXPIRY), *holder], OTHER_KEY), "signature"),
        (
            "an appended role",
            good.append(biscuit_auth.BlockBuilder('role("x");')),
            "appended block",
        ),
        ("cut short", narrowed[:50], "malformed"),
    ]

    def vector(name: str, token: Any, reason: str) -> dict[str, Any]:
        data = token if isinstance(token, bytes) else bytes(token.to_bytes())
        given = {"name": name, "biscuit": encode(data), "peer_id": CALLER}
        try:
            verified = verify_peer_biscuit(data, CALLER, keys, EXPIRY - timedelta(days=2000))
            expiry = int(verified.expiration.timestamp())
            verdict = {"valid": True, "expiration": expiry, "roles": sorted(verified.roles)}
        except Exception:
            verdict = {"valid": False, "reason": reason}
        return {**given, "trusted_keys": [key.hex() for key in keys], **verdict}

    return {"vectors": [vector(*token) for token in tokens]}


def interface_urls() -> dict[str, Any]:
    pieces = ["a", "/", "/", ".", "..", "%2e", "%2F", "%41", "%", " ", "é", ":", "?", "#", "*"]
    pieces += ["[", "\\", "\n", "http://h", "rpc", "v1"]
    chance = random.Random(0)
    mixed = ("".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(400))
    references = sorted({"", "invoke", "a b", "/invoke", "//", "//?q", "a2a/rest?x=1#f", *mixed})
    return {"base": "B", "urls": {text: mesh_interface_url("B", text) for text in references}}


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, document in [
        ("identity_vectors", identities()),
        ("service_keys", service_keys()),
        ("biscuit_vectors", biscuits()),
        ("interface_urls", interface_urls()),
        ("swarmd", swarmd_vectors()),
    ]:
        (folder / f"{name}.json").write_text(json.dumps(document, indent=2) + "\n")
    cases = ",\n".join(json.dumps(case) for case in generate(seed=1, count=200))
    (folder / "authorization.json").write_text(f"[\n{cases}\n]\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
