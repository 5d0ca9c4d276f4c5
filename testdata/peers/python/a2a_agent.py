"""An agent on the official A2A SDK 1.x. Usage: a2a_agent.py JSONRPC|HTTP+JSON"""

import json
import sys

import httpx
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt import PyJWK
from jwt.algorithms import RSAAlgorithm
from starlette.applications import Starlette
from starlette.routing import Mount

from a2a_script import PREFIX, act, serve

KEY = rsa.generate_private_key(65537, 2048)


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = context.current_task or new_task_from_user_message(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await act(context.get_user_input(), updater, new_text_part)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


def card_of(url: str, binding: str) -> AgentCard:
    return AgentCard(
        name="Words",
        description="Answers word by word.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="words", name="Words", description="Words.", tags=["test"])],
    )


def build_app(url: str) -> Starlette:
    binding, webhooks = sys.argv[1], InMemoryPushNotificationConfigStore()
    sign = create_agent_card_signer(
        PyJWK(RSAAlgorithm.to_jwk(KEY, as_dict=True)),
        {"kid": "words", "alg": "RS256", "jku": None, "typ": "JOSE"},
    )
    card = sign(card_of(url, binding))
    handler = DefaultRequestHandler(
        Executor(),
        InMemoryTaskStore(),
        card,
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(), webhooks),
    )
    calls = (
        create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
    )
    return Starlette(routes=[Mount(PREFIX, routes=[*create_agent_card_routes(card), *calls])])


if __name__ == "__main__":
    public = RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "words"}
    serve(build_app, keys=json.dumps({"keys": [public]}))
