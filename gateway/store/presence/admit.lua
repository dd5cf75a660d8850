-- Looks up the teams of a node's sockets, as many as its budget allows. Sets the online bits of the users who are
-- arriving, and clears those of the users who left.
-- args.attachment;  args.queries  each a `Query`;  args.leaving  indexes;  args.marker  shows the node where this ran
-- args.sockets  how many the attachment has, apart from the queries that are new
-- Returns {a `TeamsAnswer` per query taken, the runs of teams that they refer to}; see admissions.py.
local Activity = include('activity/activity')
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Presence = include('presence/presence')
local Sockets = include('quotas/sockets')
local Tenant = include('tenant')

Attachment.require()
local attachment, answers, runs, leaving = args.attachment, {}, {}, args.leaving
local sockets, room = args.sockets, math.huge
if Tenant.record.most_sockets then room = Tenant.record.most_sockets - Sockets.total + Sockets.of(attachment.name) end

if #args.queries > 0 then
  local Graph, Listing = include('access/graph'), include('access/listing')
  local ids, indexes = {}, {}
  for i, query in ipairs(args.queries) do
    local refusal, revoked_until = false, 0
    if query.issued_at and Tenant.number('revoked') > 0 then
      refusal, revoked_until = include('tenants/revocations').check(query.user, query.issued_at)
    end
    if query.is_new and not refusal then
      if sockets < room then sockets = sockets + 1 else refusal = 'quota' end
    end
    local user = not refusal and (query.issued_at and Graph.find_or_create_user or Graph.find_user)(query.user)
    if user and query.issued_at then ids[#ids + 1], indexes[#indexes + 1] = user.id, user.index end
    answers[i] = user and {user.index, '', revoked_until, unpack(Listing.page(user, query, query.resume))}
      or {-1, refusal or '', revoked_until}
    Budget.spend(5)
    if Budget.is_spent() then break end
  end
  Presence.arrive(attachment.name, indexes, ids)
  Activity.note_visits(indexes)
  runs = Listing.runs

  local returned = #leaving > 0 and set_of(indexes)
  for i = #leaving, 1, -1 do
    if returned[leaving[i]] then table.remove(leaving, i) end
  end
end
Sockets.set(attachment.name, sockets)
Presence.release(attachment.name, leaving, attachment.draining)
Activity.note_visits(leaving, true)

if #answers > 0 then Tenant.emit('marker', attachment.name, args.marker) end
return reply({answers, runs})
