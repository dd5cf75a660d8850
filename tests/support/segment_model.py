"""Flags and buckets as plain sets."""

FLAGS = ["flag:beta", "flag:muted"]
BUCKETS = ["bucket:home=a", "bucket:home=b", "bucket:home=c"]
NOBODY_IN_ANY = dict.fromkeys(FLAGS + BUCKETS, frozenset())


async def change_segments(rng, tenant, members, users):
    """Makes a random change for these users. Returns each segment's users after it, and leaves `members` as it is."""
    segment, way = rng.choice([*members]), rng.choices(["set", "clear", "delete"], [6, 3, 1])[0]
    if segment in FLAGS:
        name, siblings = segment.removeprefix("flag:"), [segment]
        calls = {"set": (tenant.set_flag, name, users), "clear": (tenant.clear_flag, name, users)}
        call, *arguments = calls.get(way, (tenant.delete_flag, name))
    else:
        name, siblings = segment.removeprefix("bucket:home="), BUCKETS
        calls = {"set": (tenant.set_bucket, "home", name, users), "clear": (tenant.clear_bucket, "home", users)}
        call, *arguments = calls.get(way, (tenant.delete_experiment, "home"))
    await call(*arguments)
    after = members | {each: frozenset() if way == "delete" else members[each] - {*users} for each in siblings}
    return after | {segment: after[segment].union(users)} if way == "set" else after


def random_narrowing(rng):
    one, other = rng.sample(FLAGS + BUCKETS, 2)
    return rng.choice(
        [{"only": [one]}, {"unless": [one]}, {"unless": [one, other]}, {"only": [one], "unless": [other]}]
    )


def passes(user, fields, members):
    """Whether the `only` and `unless` among a message's fields let the user through."""
    is_in_all = all(user in members[segment] for segment in fields.get("only", ()))
    return is_in_all and not any(user in members[segment] for segment in fields.get("unless", ()))
