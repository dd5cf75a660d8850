-- One bitmap per day, of the users who were active on it.
local Bits = include('bits')
local Days = include('activity/days')
local Activity = {}

function Activity.mark_active(day, indexes)
  if #indexes == 0 then return end
  local name = Days.key('active', day)
  include('segments/growth').make_room(name, indexes)
  Bits.write(name, indexes, '1')
  Days.expire_with(day, name)
end

-- Marks users who connected or disconnected as active. The latter count because midnight may have passed
-- since their node last looked at the clock.
function Activity.note_visits(indexes, have_left)
  if #indexes == 0 then return end
  local new = {}
  for _, index in ipairs(Bits.where(indexes, Bits.read(Days.key('active', Days.today), indexes), 0)) do
    local is_erased = have_left and not include('access/graph').id_at(index)
    if not is_erased then new[#new + 1] = index end
  end
  Activity.mark_active(Days.today, new)
end

return Activity
