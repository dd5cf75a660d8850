"""The chat page and its backend. It hands anyone's token to whoever asks, so only that page may ask."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware

from gateway.api.bodies import Json
from gateway.api.context import Context
from gateway.api.errors import error, translate_errors
from gateway.api.pages import page_router
from gateway.api.routes import access, messages, segments
from gateway.cli.demo import company
from gateway.cli.demo.guide import Addresses, token_for
from gateway.protocol.errors import Forbidden


def create_chat(addresses: Addresses, cursor: str, context: Context) -> FastAPI:
    """The page's sockets start from `cursor`, so a reload shows the conversation so far."""
    app = FastAPI(openapi_url=None)
    app.state.context = context
    tenant = context.backend.tenant(company.TENANT)

    @app.middleware("http")
    async def refuse_other_sites(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # A browser lets another origin send this header only after a CORS preflight, which is refused here too.
        if request.scope["path"].startswith("/v1/") and "x-demo" not in request.headers:
            return error(HTTPStatus.FORBIDDEN, Forbidden.code, "Only the demo's own page may call this.")
        return await answer(request)

    @app.get("/v1/demo")
    async def describe() -> Json:
        names = {"users": company.PAGE_USERS, "groups": [*company.MEMBERS], "teams": company.TEAMS}
        return Json({"socket": addresses.socket_url, "console": addresses.console_url, "cursor": cursor, **names})

    @app.get("/v1/demo/access")
    async def read_access() -> Json:
        held = await tenant.export()
        muted = {team: await tenant.flagged(f"muted-{team}") for team in company.TEAMS}
        return Json({"members": held.members, "grants": held.grants, "muted": muted})

    @app.post("/v1/demo/tokens/{user}")
    async def issue_token(user: str) -> Json:
        return Json({"token": token_for(user)})

    for router in page_router("chat", f"ws://{addresses.sockets}"), access.router, messages.router, segments.router:
        app.include_router(router)
    # Another site could become this origin by pointing its own name at loopback.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    translate_errors(app)
    return app
