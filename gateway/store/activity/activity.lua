-- One bitmap per day, of the users who were active on it.
local Days = include('activity/days')
local Graph = include('access/graph')
local Growth = include('segments/growth')
local Indexes = include('indexes')
local Activity = {}

function Activity.mark_active(day, indexes)
  if #indexes == 0 then return end
  local name = Days.key('active', day)
  Growth.make_room(name, indexes)
  Indexes.write_bits(name, indexes, '1')
  Days.expire_with(day, name)
end

-- Marks users who connected or disconnected as active. The latter count because midnight may have passed
-- since their node last looked at the clock.
function Activity.note_visits(arrived, left)
  Activity.mark_active(Days.today, arrived)
  local stayed = {}
  for _, index in ipairs(Indexes.where(left, Indexes.read_bits(Days.key('active', Days.today), left), 0)) do
    stayed[#stayed + 1] = Graph.id_at(index) and index or nil -- an erased user has no id
  end
  Activity.mark_active(Days.today, stayed)
end

return Activity
