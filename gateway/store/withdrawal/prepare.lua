-- The first step of a retraction of args.id, by args.sender or '' for a backend. It makes the id a duplicate, so that
-- what it finds is all that retract.lua will, and deletes `missed` events until few are left for that script.
-- Returns `_Prepared`.
local Budget = include('budget')
local Copies = include('withdrawal/copies')
local Ids = include('messages/ids')
local Tenant = include('tenant')

local FEW = 20

Tenant.create()
if Tenant.record.unindexed_event then return reply({state = 'unindexed'}) end
local digest = Ids.digest(args.sender, args.id)
local places = Ids.places(digest)
local prepared, missed, bodies = {state = 'ready', logged = {}, sent = {}}, {}, {}
for _, place in ipairs(places) do
  while #place > 5 + FEW and not Budget.is_spent() do
    missed[#missed + 1] = Copies.find_event(table.remove(place, 6)) -- the oldest, so that one that exists is left
  end
  if #place > 5 + FEW then prepared.state = 'more' end
end
for _, place in ipairs(args.announce and prepared.state == 'ready' and places or {}) do
  bodies[place[2]] = bodies[place[2]] or select(4, Copies.find_logged(place[2]))
  local sent = not bodies[place[2]] and Copies.find_send(place)
  if sent then table.insert(prepared.sent, sent.data) end
end
for _, body in pairs(bodies) do table.insert(prepared.logged, body) end

Copies.delete_events(missed)
Ids.mark_retracted(digest, places[1], places)
Tenant.save_head()
return reply(prepared)
