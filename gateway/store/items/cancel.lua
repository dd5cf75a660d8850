-- Cancels an item for a client whose right to do so has been checked. Only one that is open changes.
local Items = include('items/items')

return function(team, name)
  local id = team .. '\n' .. name
  local item = Items.get(id)
  if item and item.status == 'open' then Items.put(team, id, Items.finished(item, name, 'cancelled')) end
  Items.save()
end
