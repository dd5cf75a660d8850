-- Deletes items whose author is args.user, as far as the budget goes. Returns true once none is left.
local Budget = include('budget')
local Items = include('items/items')

local ids, left = Items.indexed('a' .. args.user, 200), 0
for _, id in ipairs(ids) do
  if Budget.is_spent() then left = left + 1 else Items.delete(id) end
end
Items.save()
if #ids > 0 then include('access/history').emit_change('withdrawn', false) end -- so that its loss is a reset
return reply(left == 0 and #ids < 200)
