"""The tables of docs/settings.md, as the code has them."""

from gateway.cli import app
from gateway.protocol.limits import GIB, KIB, MIB


def option_tables():
    """A Markdown table for each group of the options of `gateway serve`."""
    arguments = app["serve"].assemble_argument_collection(parse_docstring=True)
    tables = {}
    for argument in arguments:
        if argument.show and not argument.children:
            [group] = argument.parameter.group
            row = f"| `{argument.name}` | {_default(argument)} | {argument.parameter.help} |\n"
            tables[group.name] = tables.get(group.name, "| Option | Default | Meaning |\n|---|---|---|\n") + row
    return tables


def _default(argument):
    value = argument.field_info.default
    if value in (None, "", ()):
        return ""
    if argument.name.endswith("-bytes"):
        size, unit = next(pair for pair in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] if value % pair[0] == 0)
        return f"{value // size} {unit}"
    return f"`{str(value).lower()}`"
