"""Counts a client's subscriptions, and keeps the gateway's filter equal to them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from gateway.client.connection import GatewayConnection
from gateway.client.received import Fields, Frame
from gateway.protocol.errors import BadRequest, GatewayError
from gateway.protocol.ids import Id, parse_ids

Name = tuple[str, str]
"""The field of a filter, `teams` or `prefixes`, and one of its items."""
Matcher = Callable[[str], bool]
TeamsListener = Callable[[Matcher, Fields, bool], None]
"""Takes which teams an answer covers, the answer, and whether it follows a break."""

_OPENING_FILTER_BYTES = 32_000
_NAMES_PER_REQUEST = 100
_EVERY_TEAM: Name = "prefixes", ""


def names_of(teams: Iterable[Id] = (), prefixes: Iterable[str] = ()) -> list[Name]:
    fields = {"teams": parse_ids(teams, "team"), "prefixes": parse_ids(prefixes, "prefix")}
    return [(kind, item) for kind, items in fields.items() for item in items]


def matcher(names: Iterable[Name]) -> Matcher:
    fields = _filter_of(names)
    teams, prefixes = set(fields["teams"]), tuple(fields["prefixes"])
    return lambda team: team in teams or team.startswith(prefixes)


def _filter_of(names: Iterable[Name]) -> Fields:
    fields: Fields = {"teams": [], "prefixes": []}
    for kind, item in names:
        fields[kind].append(item)
    return fields


@dataclass(slots=True, eq=False)
class _CatchUp:
    cursor: str | None
    is_covered: Matcher
    seen: set[str | None] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class _HeldName:
    count: int
    confirmed: bool
    request: asyncio.Task[None] | None = None
    catch_up: _CatchUp | None = None


class Subscriptions:
    def __init__(self, connection: GatewayConnection, names: list[Name] | None, on_teams: TeamsListener) -> None:
        """Without `names` it hears all that the user is granted, and can add public teams."""
        self._connection = connection
        self._on_teams = on_teams
        self._hears_all = names is None
        self._held = {name: _HeldName(count=1, confirmed=True) for name in ([_EVERY_TEAM] if names is None else names)}
        self._unfinished: dict[Name, asyncio.Task[None]] = {}
        """The last unfinished request about each name."""
        self._catch_ups: set[_CatchUp] = set()

    def add(self, names: list[Name], cursor: str | None) -> asyncio.Task[None]:
        added = [name for name in names if name not in self._held]
        # With a cursor, the gateway is asked about the held names too, and sends a gap if they have had a message.
        asked = added if cursor is None else [name for name in names if not self._will_be_caught_up(name, cursor)]
        self._held |= {name: _HeldName(count=0, confirmed=False) for name in added}
        held = self._select(names)
        for subscription in held.values():
            subscription.count += 1
        requests = {self._subscribe(asked, added, cursor, after_break=False)} if asked else set()
        requests |= {subscription.request for subscription in held.values() if subscription.request}

        async def wait_for_all() -> None:
            try:
                for request in requests:
                    await request
            except GatewayError:
                self.remove(self._still_held(held))
                raise

        return self._connection.start(wait_for_all())

    def remove(self, names: list[Name]) -> asyncio.Task[None] | None:
        for subscription in self._select(names).values():
            subscription.count -= 1
        ended = [name for name, subscription in self._select(names).items() if subscription.count == 0]
        if not ended:
            return None
        for name in ended:
            del self._held[name]
        fields = {"op": "unsubscribe", **_filter_of(ended)}

        def forget_teams(_: object = None) -> None:
            is_held = matcher(self._held)
            self._on_teams(lambda team: not is_held(team), {}, False)

        forget_teams()  # and again at the answer, since an `access` frame may bring the teams back until then
        return self._in_turn(ended, lambda: self._connection.request(lambda: fields, forget_teams))

    def check_removable(self, names: list[Name]) -> None:
        """Refuses to drop a name that the client would go on hearing without ever having asked for it."""
        asked_for = {name for name, held in self._select(names).items() if held.count > (name == _EVERY_TEAM)}
        if self._hears_all and not asked_for.issuperset(names):
            raise BadRequest("This client hears every team. Create it with subscribe={} to choose among them.")

    def confirmed(self) -> Matcher:
        """Tells whether a team is among those that the gateway has confirmed."""
        return matcher(self._confirmed_names())

    def opening(self, cursor: str | None) -> Fields | None:
        """The filter that a new link opens with. The names that do not fit follow, and are caught up from `cursor`."""
        if self._hears_all and len(self._held) == 1:
            return None
        names = self._confirmed_names()
        sizes = accumulate(len(item.encode()) + 8 for _, item in names)
        rest = names[sum(size <= _OPENING_FILTER_BYTES for size in sizes) :]
        for start in range(0, len(rest), _NAMES_PER_REQUEST):
            names = rest[start : start + _NAMES_PER_REQUEST]
            request = self._subscribe(names, names, cursor, after_break=cursor is not None)
            self._connection.start(self._connection.report_failure(request))
        return _filter_of(self._confirmed_names())

    def is_repeat(self, frame: Frame) -> bool:
        """Whether the reader has had this message. A catch-up that a break cut short starts over, and repeats some."""
        if "data" not in frame and frame["op"] != "retracted":
            return False
        place, is_repeat = frame.get("position", frame.get("cursor")), False
        for catch_up in self._catch_ups:
            is_repeat |= "position" in frame and place in catch_up.seen and catch_up.is_covered(frame.get("team", ""))
            catch_up.seen.add(place)
        return is_repeat

    def _will_be_caught_up(self, name: Name, cursor: str) -> bool:
        """Whether another call's catch-up from this very cursor has yet to bring its first message."""
        catch_up = self._held[name].catch_up if name in self._held else None
        return catch_up is not None and catch_up.cursor == cursor and not catch_up.seen

    def _subscribe(
        self, names: list[Name], unheard: list[Name], cursor: str | None, after_break: bool
    ) -> asyncio.Task[None]:
        """`unheard` are those of the names that the gateway lacks until it answers."""
        held, catch_up = self._select(names), _CatchUp(cursor, matcher(names))
        # After a break, a team that is heard already has been caught up, unless an earlier request gets to it first.
        may_be_behind = not after_break or any(name in self._unfinished for name in names)
        check = {"check": True} if cursor is not None and may_be_behind else {}

        def build() -> Fields | None:
            if cursor is not None:
                self._catch_ups.add(catch_up)
            wanted = self._still_held(held)
            return {"op": "subscribe", **_filter_of(wanted), "cursor": cursor, **check} if wanted else None

        def confirm(answer: Frame) -> None:
            for subscription in held.values():
                subscription.confirmed, subscription.catch_up = True, None
            self._on_teams(matcher(self._still_held(held)), answer, after_break)

        request = self._in_turn(names, lambda: self._connection.request(build, confirm))
        request.add_done_callback(lambda _: self._catch_ups.discard(catch_up))
        for subscription in self._select(unheard).values():
            subscription.confirmed, subscription.request, subscription.catch_up = False, request, catch_up
        return request

    def _in_turn(self, names: list[Name], work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Starts `work` after the earlier requests about these names, so that a retry cannot change their order."""
        earlier = {self._unfinished[name] for name in names if name in self._unfinished}

        async def run() -> None:
            try:
                if earlier:
                    await asyncio.wait(earlier)
                await work()
            finally:
                for name in names:
                    if self._unfinished.get(name) is request:
                        del self._unfinished[name]

        request = self._connection.start(run())
        self._unfinished |= dict.fromkeys(names, request)
        return request

    def _select(self, names: list[Name]) -> dict[Name, _HeldName]:
        return {name: self._held[name] for name in names if name in self._held}

    def _still_held(self, earlier: dict[Name, _HeldName]) -> list[Name]:
        return [name for name, subscription in earlier.items() if self._held.get(name) is subscription]

    def _confirmed_names(self) -> list[Name]:
        return [name for name, subscription in self._held.items() if subscription.confirmed]
