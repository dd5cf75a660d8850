"""The demo backend's answer when the gateway asks whether a user's message may be published."""

import os
import re
from http import HTTPStatus

from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from gateway.api.bodies import json_response
from gateway.protocol import json

PATH = "/approve"

_LINK = re.compile(r"https?://|\bwww\.\w", re.IGNORECASE)
_RUDE = re.compile(r"\bdarn\b", re.IGNORECASE)


async def approve(request: web.BaseRequest) -> web.Response:
    body = await request.read()
    try:
        Webhook(os.environ["GATEWAY_WEBHOOK_SECRET"]).verify(body, dict(request.headers))
    except (WebhookVerificationError, ValueError):
        return json_response({"message": "The call is not signed by the gateway."}, HTTPStatus.UNAUTHORIZED)
    match json.decode_value(body)["data"]:
        case {"text": str(text)} if _LINK.search(text):
            return json_response({"message": "The backend allows no links."}, HTTPStatus.FORBIDDEN)
        case {"text": str(text)} if _RUDE.search(text):
            return json_response({"data": {"text": _RUDE.sub("****", text)}})
    return json_response({})
