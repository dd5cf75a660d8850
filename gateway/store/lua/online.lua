-- Up to args.limit of the online readers of args.team, from the index args.from, as `OnlinePage`.
--include online
refuse_if_stale()
if not is_granted(args.team) then return reply({users = {}}) end
local indexes, page = list_indexes(online_readers(args.team), args.from, args.limit + 1), {users = {}}
call('DEL', SCRATCH)
if #indexes > args.limit then page.next = tostring(table.remove(indexes)) end
for _, index in ipairs(indexes) do
  page.users[#page.users + 1] = id_at(index) or nil -- an erased user has none
end
return reply(page)
