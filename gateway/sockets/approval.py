"""Asking the backend whether a user may say something."""

import time
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.errors import BadRequest, Forbidden, Unavailable
from gateway.protocol.ids import parse_ids
from gateway.protocol.limits import Limits
from gateway.routing.warnings import warn
from gateway.sockets import metrics
from gateway.sockets.settings import ApprovalSettings
from gateway.webhooks.endpoint import Endpoint

CONNECTIONS = 100
"""To the backend. Further approvals wait for one, within their timeout."""
_LONGEST_WAIT = 10
"""Seconds that a request may have waited behind the same socket's earlier ones."""
_LONGEST_REFUSAL = 1000


class NotApproved(Unavailable):
    """The backend gave no verdict. Unlike after other outages, it is certain that nothing was published."""

    def __init__(self, cause: str) -> None:
        super().__init__("The backend could not approve this, so it was not published. Try again.")
        metrics.APPROVALS.labels("failed").inc()
        warn("An approval failed", cause=cause)


class Verdict(NamedTuple):
    data: msgspec.Raw
    """What replaces the user's data, or nothing."""
    exclude: list[str]


class _Approval(msgspec.Struct, forbid_unknown_fields=True):
    """An unknown field is an error, so that a mistyped `exclude` cannot widen an audience."""

    data: msgspec.Raw = msgspec.Raw()
    exclude: list[str | int] | None = None


class _Refusal(msgspec.Struct):
    message: str


_APPROVAL = msgspec.json.Decoder(_Approval)
_REFUSAL = msgspec.json.Decoder(_Refusal)


class Approver:
    def __init__(self, settings: ApprovalSettings, secret: str | None, limits: Limits) -> None:
        assert settings.approve_url
        self.covers_typing = settings.approve_typing
        self.endpoint = Endpoint(
            settings.approve_url,
            secret,
            timeout=settings.approve_timeout,
            max_answer_bytes=limits.max_message_bytes,
            connections=CONNECTIONS,
        )
        self._limits = limits
        self._free_places = settings.max_approvals

    async def ask(self, question: dict[str, object], received_at: float) -> Verdict:
        """Returns only if the backend allows it."""
        if time.monotonic() - received_at > _LONGEST_WAIT:
            raise NotApproved(f"It waited for over {_LONGEST_WAIT} s behind its socket's earlier approvals.")
        if not self._free_places:
            raise NotApproved("Too many approvals are under way (max_approvals).")
        self._free_places -= 1
        try:
            status, body, _ = await self.endpoint.post(msgspec.json.encode(question))
            if status == HTTPStatus.OK:
                return self._read_approval(body)
            if status != HTTPStatus.FORBIDDEN:
                raise Unavailable(f"The backend answered with status {status}, and not with 200 or 403.")
            refusal = json.decode(_REFUSAL, body, "answer with status 403")
        except (Unavailable, BadRequest) as error:
            raise NotApproved(str(error)) from None
        finally:
            self._free_places += 1
        metrics.APPROVALS.labels("refused").inc()
        raise Forbidden(refusal.message[:_LONGEST_REFUSAL])

    def _read_approval(self, body: bytes) -> Verdict:
        approval = json.decode(_APPROVAL, body, "answer", self._limits.max_nesting)
        if len(approval.exclude or ()) > self._limits.max_users:
            raise BadRequest(f"The answer excludes more than {self._limits.max_users} users (max_users).")
        verdict = Verdict(approval.data, parse_ids(approval.exclude or [], "user"))
        metrics.APPROVALS.labels("allowed").inc()
        return verdict
