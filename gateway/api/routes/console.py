"""The console. Its files are the same for everyone, and all that it shows of tenants comes through the API key."""

from gateway.api.pages import page_router

router = page_router("console")
