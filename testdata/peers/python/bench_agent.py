"""An agent on the official A2A SDK that echoes, with its tasks where `BENCH_STORE` says."""

import os

from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskStore, TaskUpdater
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette
from starlette.routing import Mount

from a2a_agent import card_of
from a2a_script import PREFIX, serve


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([new_text_part(f"echo: {context.get_user_input()}")])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError


def open_store(place: str) -> TaskStore:
    if not place:
        return InMemoryTaskStore()
    if "://" in place:
        return DatabaseTaskStore(create_async_engine(place.replace("://", "+asyncpg://")))
    # With SQLite's usual 5 s, some of 32 writers at once find the file locked.
    engine = create_async_engine(f"sqlite+aiosqlite:///{place}", connect_args={"timeout": 60})
    return DatabaseTaskStore(engine)


def build_app(url: str) -> Starlette:
    card = card_of(url, "JSONRPC")
    handler = DefaultRequestHandler(Echo(), open_store(os.environ["BENCH_STORE"]), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    return Starlette(routes=[Mount(PREFIX, routes=routes)])


if __name__ == "__main__":
    serve(build_app)
