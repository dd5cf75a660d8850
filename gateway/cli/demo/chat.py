"""The chat page and its backend. It hands anyone's token to whoever asks, so only that page may ask."""

from http import HTTPStatus

from aiohttp import web

from gateway.api.app import App
from gateway.api.context import Context
from gateway.api.errors import error
from gateway.api.pages import page_router
from gateway.api.router import ApiRouter
from gateway.api.routes import access, messages, operations, segments
from gateway.cli.demo import approval, company
from gateway.cli.demo.guide import Addresses, token_for
from gateway.protocol.errors import BadRequest, Forbidden


class _ChatApp(App):
    async def handle(self, request: web.BaseRequest) -> web.Response:
        # Not a route, since checking a signature needs the request's headers.
        return await (approval.approve(request) if request.path == approval.PATH else super().handle(request))


def create_chat(addresses: Addresses, cursor: str, context: Context) -> App:
    """A new tab starts from `cursor`, so it shows the conversation so far."""
    router = ApiRouter("/v1/demo")
    tenant = context.backend.tenant(company.TENANT)

    @router.get("")
    async def describe() -> dict[str, object]:
        held = await tenant.export()
        return {
            "socket": addresses.socket_url,
            "console": addresses.console_url,
            "cursor": cursor,
            "users": company.PAGE_USERS,
            "groups": [*company.MEMBERS],
            "teams": company.TEAMS,
            "members": held.members,
            "grants": held.grants,
            "muted": {team: await tenant.flagged(f"muted-{team}") for team in company.TEAMS},
        }

    @router.post("/tokens/{user}")
    async def issue_token(user: str) -> dict[str, str]:
        return {"token": token_for(user)}

    page = page_router("chat", f"ws://{addresses.sockets}", f"http://{addresses.sockets}")
    return _ChatApp(
        context,
        [router, page, *(topic.router for topic in (access, messages, segments, operations))],
        _refuse_other_sites,
    )


def _refuse_other_sites(request: web.BaseRequest, path: str) -> web.Response | None:
    # Another site could become this origin by pointing its own name at loopback.
    if request.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
        return error(HTTPStatus.BAD_REQUEST, BadRequest.code, "Open the demo at 127.0.0.1 or localhost.")
    # A browser lets another origin send this header only after a CORS preflight, which is refused here too.
    if path.startswith("/v1/") and "X-Demo" not in request.headers:
        return error(HTTPStatus.FORBIDDEN, Forbidden.code, "Only the demo's own page may call this.")
    return None
