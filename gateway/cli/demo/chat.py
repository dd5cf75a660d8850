"""The chat page and its backend. It hands anyone's token to whoever asks, so only that page may ask."""

import asyncio
from http import HTTPStatus

import msgspec
from aiohttp import web

from gateway.api.app import App
from gateway.api.bodies import Done
from gateway.api.context import Context
from gateway.api.errors import error
from gateway.api.pages import page_router
from gateway.api.router import ApiRouter
from gateway.api.routes import access, operations, segments
from gateway.cli.demo import approval, company
from gateway.cli.demo.answers import stream_answer
from gateway.cli.demo.database import Database
from gateway.cli.demo.guide import Addresses, token_for
from gateway.protocol.errors import BadRequest, Forbidden


class _Notice(msgspec.Struct):
    team: str
    id: str
    text: str


class _ChatApp(App):
    async def handle(self, request: web.BaseRequest) -> web.Response:
        # Not a route, since checking a signature needs the request's headers.
        return await (approval.approve(request) if request.path == approval.PATH else super().handle(request))


def create_chat(addresses: Addresses, database: Database, context: Context) -> App:
    router = ApiRouter("/v1/demo")
    tenant = context.backend.tenant(company.TENANT)
    answering = set[asyncio.Task[None]]()

    async def require_access(user: str, team: str, *, write: bool = False) -> None:
        described = await tenant.user(user)
        if team not in (described.writable if write else described.teams):
            raise Forbidden(f"{user} may not {'write to' if write else 'read'} that team.")

    @router.get("")
    async def describe() -> dict[str, object]:
        held = await tenant.export()
        return {
            "socket": addresses.socket_url,
            "console": addresses.console_url,
            "users": company.PAGE_USERS,
            "groups": [*company.MEMBERS],
            "teams": company.TEAMS,
            "public_team": company.PUBLIC_TEAM,
            "members": held.members,
            "grants": held.grants,
            "muted": {team: await tenant.flagged(f"muted-{team}") for team in company.TEAMS},
        }

    @router.post("/tokens/{user}")
    async def issue_token(user: str) -> dict[str, str]:
        return {"token": token_for(user)}

    @router.get("/users/{user}/teams/{team}/messages")
    async def load(user: str, team: str) -> dict[str, object]:
        await require_access(user, team)
        return await database.load(tenant, team, user)

    @router.get("/public")
    async def load_public() -> dict[str, object]:
        return await database.load(tenant, company.PUBLIC_TEAM)

    @router.delete("/users/{user}/teams/{team}/messages/{id}")
    async def delete(user: str, team: str, id: str) -> Done:
        await require_access(user, team)
        await database.delete(tenant, team, user, id)
        return Done()

    @router.post("/users/{user}/teams/{team}/answers")
    async def answer(user: str, team: str) -> Done:
        await require_access(user, team, write=True)
        answering.add(task := asyncio.create_task(stream_answer(tenant, database, team), name="answer"))
        task.add_done_callback(answering.remove)
        return Done()

    @router.post("/notices")
    async def post_notice(body: _Notice) -> Done:
        flag = f"muted-{body.team}" if body.team in company.TEAMS else None
        await database.post(tenant, body.team, body.id, {"text": body.text}, flag)
        return Done()

    page = page_router("chat", f"ws://{addresses.sockets}", f"http://{addresses.sockets}")
    return _ChatApp(context, [router, page, access.router, segments.router, operations.router], _refuse_other_sites)


def _refuse_other_sites(request: web.BaseRequest, path: str) -> web.Response | None:
    # Another site could become this origin by pointing its own name at loopback.
    if request.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
        return error(HTTPStatus.BAD_REQUEST, BadRequest.code, "Open the demo at 127.0.0.1 or localhost.")
    # A browser lets another origin send this header only after a CORS preflight, which is refused here too.
    if path.startswith("/v1/") and "X-Demo" not in request.headers:
        return error(HTTPStatus.FORBIDDEN, Forbidden.code, "Only the demo's own page may call this.")
    return None
