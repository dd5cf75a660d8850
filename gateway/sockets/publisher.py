"""The one path of what a client says to a team, whichever way it came. From `prepare` on, it is the SDK's too."""

import msgspec

from gateway.protocol import requests
from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import Limits, Rate
from gateway.protocol.tokens import Identity
from gateway.sockets.approval import Approver, NotApproved
from gateway.sockets.settings import SocketSettings
from gateway.store.messages import publishing
from gateway.store.store import Store


class Publisher:
    """Redis checks the sender in the step that publishes. With approval it also checks, and counts, before asking."""

    def __init__(self, settings: SocketSettings, limits: Limits, store: Store, approver: Approver | None) -> None:
        self._limits = limits
        self._store = store
        self._approver = approver
        self._rates: dict[publishing.Action, Rate] = {
            "send": Rate(settings.max_sends, settings.rate_window),
            "live": Rate(settings.max_live_sends, settings.rate_window),
            "typing": Rate(settings.max_typing, settings.rate_window),
        }

    def needs_approval(self, request: object) -> bool:
        if self._approver is None:
            return False
        return (
            self._approver.covers_typing if isinstance(request, requests.Typing) else isinstance(request, requests.Send)
        )

    async def send(self, identity: Identity, request: requests.Send, received_at: float) -> None:
        # Of a flood the log keeps what comes before the data (`log_shares.lua`), so that part has no repeats.
        teams = [*dict.fromkeys(request.teams)] if 1 < len(request.teams) <= self._limits.max_teams else request.teams
        fields: dict[str, object] = {"teams": teams, "durable": request.durable}
        if request.id is not None:
            fields["id"] = request.id
        fields["data"] = request.data
        # The fields came from JSON, so they need none of the checks that `prepare` makes of Python's values.
        outgoing = publishing.prepare(msgspec.json.encode(fields), self._limits)
        action: publishing.Action = "send" if request.durable else "live"
        scope, sender = self._store.tenant(identity.tenant), self._sender(identity, action)
        if self._approver:
            fields = {"teams": outgoing.message.teams, "durable": request.durable, "id": outgoing.message.id}
            await publishing.authorize(scope, sender, outgoing.message.teams, action)
            verdict = await self._approver.ask(
                {"tenant": identity.tenant, "user": identity.user, **fields, "data": request.data}, received_at
            )
            if verdict.data or verdict.exclude:
                changes = {"exclude": verdict.exclude, "data": verdict.data or request.data}
                try:
                    outgoing = publishing.prepare(fields | changes, self._limits)
                except BadRequest as error:
                    raise NotApproved(str(error)) from None
        await publishing.publish_one(scope, outgoing, sender)

    async def typing(self, identity: Identity, team: str, listen_only: bool, received_at: float) -> None:
        scope, sender = self._store.tenant(identity.tenant), self._sender(identity, "typing")
        exclude: list[str] = []
        if self._approver and self._approver.covers_typing:
            await publishing.authorize(scope, sender, [team], "typing", listen_only=listen_only)
            question = {"tenant": identity.tenant, "user": identity.user, "teams": [team], "typing": True}
            verdict = await self._approver.ask(question, received_at)
            exclude = verdict.exclude
        await publishing.authorize(
            scope, sender, [team], "typing", typing=True, exclude=exclude, listen_only=listen_only
        )

    async def cancel(self, identity: Identity, team: str, key: str) -> None:
        """Cancels an item. That needs the rights of a live-only send, and counts as one."""
        scope = self._store.tenant(identity.tenant)
        await publishing.authorize(scope, self._sender(identity, "live"), [team], "live", cancel=key)

    def _sender(self, identity: Identity, action: publishing.Action) -> publishing.Sender:
        return publishing.Sender(identity.user, identity.issued_at, self._rates[action])
