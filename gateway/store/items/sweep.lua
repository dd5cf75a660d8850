-- Expires and abandons the items that are due. Returns `Items.wait`.
local Items = include('items/items')

Items.sweep()
Items.save()
return reply(Items.wait())
