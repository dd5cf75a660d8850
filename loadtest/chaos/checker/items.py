"""Checks what one connection was shown of items. That no observer stays behind is checked during the run."""

from loadtest.chaos.checker.reader import Reader
from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.history import Items, Visit
from loadtest.chaos.items import MISFIT, Observed, fold, numbers_in
from loadtest.generator.connections import Frame


def check_items(reader: Reader, visit: Visit) -> None:
    observed = Observed()
    for time, frame in visit.frames:
        request = visit.requests.get(frame.get("ref", -1))
        if frame["op"] != "items":
            observed.note(frame, request)
        elif (team := frame["team"]) not in observed:
            reader.report(Violation.ITEMS, time, f"{frame} came to a socket that does not observe the team")
        elif "items" in frame:
            _check_list(reader, time, team, fold(observed[team], frame))
        else:
            for change in frame["changes"]:
                _check_change(reader, time, team, observed[team], change)
        if request and request.frame["op"] == "observe" and frame.get("code") in (None, "forbidden"):
            team, steps = request.frame["team"], reader.steps_seen(request.sent, time)
            if team not in reader.perhaps(steps) if frame["op"] == "ok" else team in reader.surely(steps):
                reader.report(Violation.ITEMS, time, f"{request.frame} was answered with {frame}")
            if frame["op"] == "ok":
                _check_list(reader, time, team, observed[team])


def _check_list(reader: Reader, time: float, team: str, items: Items) -> None:
    """Items are the present, so the user must have had the team at some time since the newest change."""
    history = reader.history
    reader.verdict.counts[Count.ITEM_LISTS] += 1
    if numbers := [number for item in items.values() for number in numbers_in(item)]:
        since = history.time_of(history.item_changes[max(numbers)].step)
        if any(history.item_changes[number].targets["teams"] != [team] for number in numbers):
            reader.report(Violation.ITEMS, time, f"{items} were listed in {team}, and are another team's")
        elif team not in reader.perhaps(reader.steps_seen(since, time)):
            reader.report(Violation.ITEMS, time, f"{items} of {team} were listed without access")


def _check_change(reader: Reader, time: float, team: str, items: Items, change: Frame) -> None:
    history = reader.history
    try:
        fold(items, {"changes": [change]})
    except MISFIT:
        reader.report(Violation.ITEMS, time, f"{change} does not fit {items}")
        return
    for number in numbers_in(change):
        made = history.item_changes[number]
        if (made.data, made.targets["teams"]) != (change, [team]):
            reader.report(Violation.ITEMS, time, f"{change} came in {team}, but was {made}")
        elif team not in reader.perhaps(reader.steps_of(made, time)):
            reader.report(Violation.ITEMS, time, f"{made} was shown without access")
        elif number in history.items_after:
            reader.verdict.counts[Count.ITEM_CHANGES] += 1
            if items != history.items_after[number]:
                reader.report(Violation.ITEMS, time, f"saw {items} where Redis had {history.items_after[number]}")
