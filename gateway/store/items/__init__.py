"""A team's items: the newest value under each key. See `items/items.lua`."""
