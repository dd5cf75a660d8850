-- Looks up the teams of a node's sockets, as many as its budget allows. Sets the online bits of the users who are
-- arriving, and clears those of the users who left.
-- args.attachment;  args.queries  each a `Query`;  args.leaving  indexes;  args.marker  shows the node where this ran
-- Returns {a `TeamsAnswer` per query taken, the runs of teams that they refer to}; see admissions.py.
local Activity = include('activity/activity')
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Graph = include('access/graph')
local Listing = include('access/listing')
local Presence = include('presence/presence')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')

Attachment.require()
local answers, ids, indexes = {}, {}, {}

for i, query in ipairs(args.queries) do
  local refusal, revoked_until = false, 0
  if query.issued_at then refusal, revoked_until = Revocations.check(query.user, query.issued_at) end
  local user = not refusal and (query.issued_at and Graph.find_or_create_user or Graph.find_user)(query.user)
  if user and query.issued_at then ids[#ids + 1], indexes[#indexes + 1] = user.id, user.index end
  answers[i] = {user and user.index or -1, refusal or '', revoked_until}
  for _, part in ipairs(user and Listing.page(user, query, query.resume) or {}) do table.insert(answers[i], part) end
  Budget.spend(5)
  if Budget.is_spent() then break end
end
Presence.arrive(args.attachment.name, indexes, ids)

local returned, leaving = set_of(indexes), {}
for _, index in ipairs(args.leaving) do
  if not returned[index] then leaving[#leaving + 1] = index end
end
Presence.release(args.attachment.name, leaving, args.attachment.draining)
Activity.note_visits(indexes, leaving)

if #answers > 0 then Tenant.emit('marker', args.attachment.name, args.marker) end
return reply({answers, Listing.runs})
