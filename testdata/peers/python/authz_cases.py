"""Random requests for an authorizer, each with the Python SDK's verdict on it.

A case starts out allowed by one grant of a random shape, and is then spoiled in a few random ways,
so that most cases lie near the line between the two verdicts.
"""

import base64
import random
from datetime import UTC, datetime, timedelta
from typing import Any

import biscuit_auth
from agent_mesh._proto import agentmesh_pb2 as pb
from agent_mesh.authorizer import AuthorizeRequest, ProviderAuthorizerOptions, authorize_caller
from agent_mesh.biscuit import seal_biscuit

CALLER = "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB"
PROVIDER = "12D3KooWP8iKhDf3iCMo2H3butNVfdTUtYwYWYQ75jTGnynXPFMp"
EXPIRY = datetime(2035, 1, 1, tzinfo=UTC)
MCP, HTTP = "/mesh/mcp/1.0.0", "/libp2p-http"

TYPES = ["mcp", "a2a", "inference", "egress"]
NAMES = ["calc.corp", "calc.eu", "db.corp", "calc", "xcorp", "calcx.corp"]
METHODS = ["GET", "POST", "DELETE", "CONNECT", "get"]
PATHS = ["/", "/v1/models", "/v1/chat", "/v2", "/v1", ""]
UNSAFE_PATHS = ["/v1/../x", "/v1/%2E", "/a%2fb", "/a\\b", '/a"', "/a?b", "v1", "/a\n", "/v1/%2"]
ODD_TARGETS = ["", "calc", "mcp://", "http://calc", "MCP://calc", "system://x", 'mcp://c"),x("']
IDENTITY = {"node": PROVIDER, "user": "ann", "email": "ann@example.com", "group": "eng"}
ODD_RULES = [
    "broken(",
    "fact(1)",
    'a(1) <- role("dev");',
    "a($x) <- role($r)",
    "a(1) <- role($r), $r > 3",
    "target_unrestricted(true) <- time($t), $t < 2034-12-31T23:59:00Z",
    'granted_service_all_types(true) <- label("tier", "gold")',
    'granted_service_all("mesh:system") <- true',
    'granted_service_all("system") <- true',
]


KEY, OTHER_KEY = biscuit_auth.KeyPair(), biscuit_auth.KeyPair()


def raw(key: biscuit_auth.KeyPair) -> bytes:
    return bytes(key.public_key.to_bytes())


def expiration(time: datetime) -> str:
    return f"expiration({time:%Y-%m-%dT%H:%M:%SZ})"


def mint(facts: list[str], key: biscuit_auth.KeyPair = KEY) -> biscuit_auth.Biscuit:
    return biscuit_auth.BiscuitBuilder("".join(f"{fact};" for fact in facts)).build(key.private_key)


def encode(token: bytes) -> str:
    return base64.b64encode(token).decode()


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def rarely(self, chance: float = 0.03) -> bool:
        return self.random.random() < chance

    def mostly(self, usual: Any, others: list[Any], chance: float = 0.08) -> Any:
        return self.random.choice(others) if self.rarely(chance) else usual

    def case(self) -> dict[str, Any]:
        kind, name = self.random.choice(TYPES), self.random.choice(NAMES[:3])
        is_http = kind != "mcp" or self.rarely(0.25)
        method = self.random.choice(METHODS[:3]) if is_http else None
        path = self.random.choice(PATHS[:3]) if is_http else ""
        tool = self.random.choice(["", "add", "echo"]) if kind == "mcp" else ""

        grants = [*self.service_grants(kind, name, method, path), *self.target_grants()]
        in_rules = [grant for grant in grants if self.rarely(0.4)]
        role = self.mostly("dev", ["ops"], 0.04)
        rules = [f'{g.replace("{", "[").replace("}", "]")} <- role("{role}")' for g in in_rules]
        rules += [self.random.choice(ODD_RULES)] if self.rarely(0.12) else []
        token = self.token([grant for grant in grants if grant not in in_rules], kind, name)

        target = f"{self.mostly(kind, TYPES, 0.04)}://{self.mostly(name, NAMES)}"
        late = self.mostly(-3600.0, [-30.0, 0.0, 0.5, 1.0], 0.1)
        return {
            "biscuit": encode(token),
            "own_biscuit": encode(self.own_token()),
            "peer_id": self.mostly(CALLER, [PROVIDER], 0.02),
            "trusted_keys": [
                raw(key).hex()
                for key in self.mostly([KEY], [[], [OTHER_KEY], [OTHER_KEY, KEY], [KEY, OTHER_KEY]])
            ],
            "policy_rules": rules,
            "target_service": self.mostly(target, ODD_TARGETS, 0.05),
            "protocol": self.mostly(HTTP if is_http else MCP, [HTTP, MCP]),
            "method": self.mostly(method, [*METHODS, None]),
            "path": self.mostly(path, PATHS + UNSAFE_PATHS, 0.12),
            "mcp_tool": self.mostly(tool, ["add", "other"]),
            "now": (EXPIRY + timedelta(seconds=late)).isoformat(),
        }

    def service_grants(self, kind: str, name: str, method: str | None, path: str) -> list[str]:
        head, tail = name.split(".")
        shape, terms, key = self.random.choice(
            [
                ("exact", f'"{kind}", "{name}"', f'"{kind}", "{name}"'),
                ("suffix", f'"{kind}", ".{tail}"', f'"{kind}", ".{tail}"'),
                ("prefix", f'"{kind}", "{head}."', f'"{kind}", "{head}."'),
                ("all", f'"{kind}"', f'"{kind}", "*"'),
                ("all_types", "true", '"*", "*"'),
            ]
        )
        if not self.rarely(0.45 if method else 0.05):
            as_set = f'granted_service_set("{kind}", {{"{name}", "other"}})'
            return [self.mostly(f"granted_service_{shape}({terms})", [as_set], 0.2)]
        methods = [f'granted_method({key}, {{"{method or "GET"}"}})', f"granted_method_any({key})"]
        paths = [
            f'granted_path_exact({key}, {{"{path or "/"}", "/other"}})',
            f'granted_path_prefix({key}, "/v1/")',
            f"granted_path_any({key})",
        ]
        return [
            f"http_granted_service_{shape}({terms})",
            self.random.choice(methods),
            self.random.choice(paths),
        ]

    def target_grants(self) -> list[str]:
        fact, value = self.random.choice(list(IDENTITY.items()))
        fact, value = self.mostly(fact, ["idp_role"], 0.03), self.mostly(value, ["bob", CALLER])
        grant = self.random.choice(
            [
                "target_unrestricted(true)",
                "granted_target_all_facts(true)",
                f'granted_target_all("{fact}")',
                f'granted_target_exact("{fact}", "{value}")',
                f'granted_target_set("{fact}", {{"{value}"}})',
                f'granted_target_prefix("{fact}", "{value[:2]}")',
                f'granted_target_suffix("{fact}", "{value[-3:]}")',
            ]
        )
        return [] if self.rarely() else [grant]

    def token(self, grants: list[str], kind: str, name: str) -> bytes:
        holder = self.mostly("node", ["actor_node"], 0.15)
        facts = [expiration(EXPIRY), f'{holder}("{CALLER}")', f'client_peer_id("{CALLER}")']
        facts = [fact for fact in facts if not self.rarely(0.015)]
        # A caller's own identity must not satisfy its target grants.
        facts += ['role("dev")', 'user("bob")', *grants]
        extras = [
            expiration(EXPIRY - timedelta(minutes=1)),
            expiration(EXPIRY + timedelta(days=1)),
            'label("tier", "gold")',
            'check if role("dev")',
            'check if role("ops")',
        ]
        facts += [self.random.choice(extras)] if self.rarely(0.2) else []
        key = self.mostly(KEY, [OTHER_KEY], 0.02)
        token = mint(facts, key)
        for _ in range(self.random.choices([0, 1, 2, 8, 9], [55, 30, 11, 2, 2])[0]):
            token = token.append(biscuit_auth.BlockBuilder(self.block(kind, name)))
        data = bytes(token.to_bytes())
        if self.rarely(0.1) and token.block_count() == 1:
            data = seal_biscuit(data, [raw(key)])
        return self.mostly(data, [data[:-9], data[:40] + b"\0" + data[41:], b"", b"junk"], 0.02)

    def block(self, kind: str, name: str) -> str:
        head, tail = name.split(".")
        fitting = ["*", *(f"{kind}://{n}" for n in ["*", name, f"*.{tail}", f"{head}.*"])]
        odd = ["mcp://db", "http://x", "ftp://x", "mcp://a-", "mcp://*.a.*", "egress://A", "mcp://"]
        rule = pb.TaskRule(allowed_services=[self.mostly(self.random.choice(fitting), odd)])
        operations: list[dict[str, list[str]]] = [
            {},
            {"allowed_tools": ["add"]},
            {"allowed_methods": ["GET", "POST"]},
            {"allowed_paths": ["/v1/*", "/"]},
            {"allowed_methods": ["GET", "POST"], "allowed_paths": ["/*"]},
            {"allowed_permissions": ["storage.read"]},
            {"allowed_tools": ["add", "a b"]},
            {"allowed_methods": ["GET", "post"]},
            {"allowed_paths": ["/*", "/a/../*"]},
        ]
        if self.rarely(0.45):
            chosen = self.random.choices(operations, [1, 5, 4, 4, 4, 1, 1, 1, 1])[0]
            rule.operation.MergeFrom(pb.TaskOperation(**chosen))
        task = pb.TaskAuthorizationRule(
            name=self.mostly("task", ["", "é", "n" * 128, "n" * 129], 0.04),
            rules=[rule] * self.mostly(1, [0, 16, 17], 0.05),
        )
        if self.rarely(0.2):
            task.expire_time.FromDatetime(EXPIRY + timedelta(hours=self.random.choice([-2, 0, 2])))
        # An unknown field, a repeated name, and an unknown field inside a rule.
        tails = [b"\x28\x01", b"\x0a\x01x", b"\x1a\x05\x12\x01*\x28\x01"]
        payload = task.SerializeToString() + self.mostly(b"", tails, 0.05)
        fact = f'tar_block("{base64.urlsafe_b64encode(payload).decode().rstrip("=")}");'
        others = [f'node("{PROVIDER}");', f"{fact} check if true;", f'{fact} role("ops");']
        return str(self.mostly(fact, others, 0.03))

    def own_token(self) -> bytes:
        expiry = self.mostly(EXPIRY + timedelta(days=1), [EXPIRY - timedelta(days=1)], 0.02)
        facts = [expiration(expiry), *(f'{fact}("{value}")' for fact, value in IDENTITY.items())]
        token = bytes(mint(facts, self.mostly(KEY, [OTHER_KEY], 0.02)).to_bytes())
        return b"" if self.rarely() else token


def python_allows(case: dict[str, Any]) -> bool:
    request = AuthorizeRequest(
        biscuit=base64.b64decode(case["biscuit"]),
        peer_id=case["peer_id"],
        target_service=case["target_service"],
        protocol=case["protocol"],
        method=case["method"],
        path=case["path"],
        mcp_tool=case["mcp_tool"],
    )
    options = ProviderAuthorizerOptions(
        trusted_keys=lambda: [bytes.fromhex(key) for key in case["trusted_keys"]],
        own_biscuit=lambda: base64.b64decode(case["own_biscuit"]),
        policy_rules=lambda: case["policy_rules"],
        now=lambda: datetime.fromisoformat(case["now"]),
    )
    try:
        authorize_caller(request, options)
    except Exception:  # A bad rule, or a bad credential of its own, is not an AuthorizationError.
        return False
    return True


def generate(seed: int, count: int) -> list[dict[str, Any]]:
    generator = Generator(seed)
    cases = (generator.case() for _ in range(count))
    return [{**case, "allowed": python_allows(case)} for case in cases]
