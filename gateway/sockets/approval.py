"""Asking the backend whether a user may say something."""

import asyncio
import time
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.errors import BadRequest, Forbidden, Unavailable
from gateway.protocol.ids import parse_ids
from gateway.protocol.limits import Limits
from gateway.routing.warnings import warn
from gateway.scheduling.pool import FairPool, PoolFull
from gateway.sockets import metrics
from gateway.sockets.settings import ApprovalSettings
from gateway.webhooks.endpoint import Endpoint

_MOST_PER_USER = 16
_LONGEST_WAIT = 10
"""Seconds from a request's arrival until it is posted: behind its socket's earlier ones, and for a slot."""
_LONGEST_REFUSAL = 1000


class NotApproved(Unavailable):
    """The backend did not decide. Unlike after other outages, it is certain that nothing was published."""

    def __init__(self, cause: str, tenant: str | None = None, user: str | None = None) -> None:
        super().__init__("This could not be approved, so it was not published. Try again.")
        metrics.APPROVALS.labels("failed").inc()
        warn("An approval failed", cause=cause, tenant=tenant, user=user)


class Approval(NamedTuple):
    data: msgspec.Raw
    """What replaces the user's data, or nothing."""
    exclude: list[str]


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    """An unknown field is an error, so that a mistyped `exclude` cannot widen an audience."""

    data: msgspec.Raw = msgspec.Raw()
    exclude: list[str | int] | None = None


class _Refusal(msgspec.Struct):
    message: str


_ANSWER = msgspec.json.Decoder(_Answer)
_REFUSAL = msgspec.json.Decoder(_Refusal)


class Approver:
    def __init__(self, settings: ApprovalSettings, limits: Limits, max_connections: int) -> None:
        assert settings.approve_url
        self.covers_typing = settings.approve_typing
        self.endpoint = Endpoint(
            settings.approve_url, timeout=settings.approve_timeout, max_answer_bytes=limits.max_message_bytes
        )
        self.pool = FairPool(
            min(settings.max_approvals, max_connections), max_waiting=settings.max_approvals, per_user=_MOST_PER_USER
        )
        self._limits = limits

    async def ask(self, question: dict[str, object], received_at: float) -> Approval:
        """Returns only if the backend allows it. The question names its `tenant` and `user`."""
        tenant, user = str(question["tenant"]), str(question["user"])
        try:
            await self._await_slot(tenant, user, received_at + _LONGEST_WAIT - time.monotonic())
            try:
                status, body, _ = await self.endpoint.post(msgspec.json.encode(question))
            finally:
                self.pool.release(tenant, user)
            if status == HTTPStatus.OK:
                return self._read_approval(body)
            if status != HTTPStatus.FORBIDDEN:
                raise Unavailable(f"The backend answered with status {status}, and not with 200 or 403.")
            refusal = json.decode(_REFUSAL, body, "answer with status 403")
        except (Unavailable, BadRequest) as error:
            raise NotApproved(str(error), tenant, user) from None
        metrics.APPROVALS.labels("refused").inc()
        raise Forbidden(refusal.message[:_LONGEST_REFUSAL])

    async def _await_slot(self, tenant: str, user: str, seconds: float) -> None:
        try:
            if seconds <= 0:
                raise TimeoutError
            async with asyncio.timeout(seconds):
                await self.pool.acquire(tenant, user)
        except TimeoutError:
            raise Unavailable(f"It was not posted: it waited {_LONGEST_WAIT} s behind other approvals.") from None
        except PoolFull:
            raise Unavailable("It was not posted: too many of this user's approvals wait (max_approvals).") from None

    def _read_approval(self, body: bytes) -> Approval:
        answer = json.decode(_ANSWER, body, "answer", self._limits.max_nesting)
        if len(answer.exclude or ()) > self._limits.max_users:
            raise BadRequest(f"The answer excludes more than {self._limits.max_users} users (max_users).")
        approval = Approval(answer.data, parse_ids(answer.exclude or [], "user"))
        metrics.APPROVALS.labels("allowed").inc()
        return approval
