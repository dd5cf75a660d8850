"""The ASGI application."""

from fastapi import FastAPI

from gateway.api.context import Context
from gateway.api.errors import translate_errors
from gateway.api.gate import Gate
from gateway.api.openapi import describe
from gateway.api.routes import access, activity, console, health, messages, presence, segments, tenants

_TOPICS = [
    health,
    console,
    messages,
    access,
    presence,
    segments,
    activity,
    tenants,
]


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="Bitmap Gateway",
        version="1",
        servers=[{"url": "."}],  # right under any proxy's prefix
        docs_url=None,  # these pages load scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    app.add_middleware(Gate, context)
    for topic in _TOPICS:
        app.include_router(topic.router)
    translate_errors(app)
    describe(app)
    return app
