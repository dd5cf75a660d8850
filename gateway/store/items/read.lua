-- The items of args.team, in the order of their keys. For args.attachment, it also marks this place among the
-- tenant's events with args.reading. Returns `_Listing`.
local Tenant = include('tenant')

if args.attachment then include('presence/attachment').require() else Tenant.refuse_if_stale() end
local Items, listed = include('items/items'), {}
for _, id in ipairs(Items.indexed('t' .. args.team)) do
  local item = Items.get(id)
  if item then
    local entry = {string.sub(id, #args.team + 2), Items.data(id)}
    if item.status then entry[3], entry[4] = Items.text(id, item, 0, math.huge), item.status end
    listed[#listed + 1] = entry
  end
end
Items.save()
if args.attachment then Tenant.emit('items-read', args.team, args.reading) end
return reply({listed, Items.wait()})
