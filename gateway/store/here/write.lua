-- Applies args.writes, each a `Write`, for args.attachment, as far as its budget goes. A team may have args.max_tabs.
-- Returns {how many it has dealt with, the visits that it refused because their team is full}.
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Graph = include('access/graph')
local Here = include('here/here')
local Rights = include('access/rights')

local OVERDRAFT = 5000 -- lets the writes of ordinary users go in one call

Attachment.require()
local taken, full = 0, {}
for _, write in ipairs(args.writes) do
  local team, tab, visit, json, is_restore, must_write = unpack(write)
  local attachment, owner = Here.find(team, tab)
  local user = json ~= '' and Graph.find_user(string.match(tab, '^[^\n]+'))
  -- The node may not have heard yet that the user has lost the team.
  if not user or not Rights.is_reader(user, team) or must_write and not Rights.route(user, Graph.WRITES, team) then
    if owner == visit then Here.remove(team, tab, attachment) end
  elseif is_restore then
    if not owner or owner == visit then Here.put(team, tab, args.attachment.name, visit, json, attachment) end
  elseif owner or call('HLEN', Here.key(team)) < args.max_tabs then
    Here.put(team, tab, args.attachment.name, visit, json, attachment)
  else
    full[#full + 1] = visit
  end
  taken = taken + 1
  if Budget.is_spent(OVERDRAFT) then break end
end
Here.announce()
return reply({taken, full})
