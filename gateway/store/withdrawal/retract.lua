-- Withdraws every message with args.id, by args.sender or '' for a backend. Returns whether it found one.
-- args.announcements  what it publishes if it has found one
-- args.otherwise      what it publishes if it has not
local Copies = include('withdrawal/copies')
local Ids = include('messages/ids')
local Tenant = include('tenant')

return include('once').run(function()
  Tenant.create()
  if Tenant.record.unindexed_event then refuse('TRYAGAIN', 'Redis has lost the first step of the retraction.') end
  local digest = Ids.digest(args.sender, args.id)
  local places, events, is_found = Ids.places(digest), {}, false
  for _, place in ipairs(places) do
    local entry, event, position = Copies.find_logged(place[4] == Ids.RETRACTED and 0 or place[2])
    if entry then Copies.blank(entry, event, {position}) end
    local has_job = place[5] and include('events/missed').delete(place[5])
    events[#events + 1] = Copies.find_send(place)
    for i = 6, #place do events[#events + 1] = Copies.find_event(place[i]) end
    is_found = is_found or entry ~= nil or has_job or #events > 0
  end
  Copies.delete_events(events)
  Ids.mark_retracted(digest, places[1], {})

  local announcements = is_found and args.announcements or args.otherwise
  if #announcements > 0 then include('messages/log').append('', announcements, Tenant.next_tag()) end
  Copies.stamp()
  return is_found
end)
