-- Looks through about args.count users from args.cursor on.
-- Returns the next cursor, and the ids that start with args.prefix. One that equals it is in the first answer.
local Scan = include('scan')
local Tenant = include('tenant')

if not Tenant.record then return reply({'0', {}}) end
-- MATCH would hide the records that Redis copies and then drops, and so their cost.
local page, ids = Scan.page_within_budget(Tenant.USERS, args.cursor, args.count), {}
if args.cursor == '0' and args.prefix ~= '' and call('HEXISTS', Tenant.USERS, args.prefix) == 1 then
  ids[1] = args.prefix
end
for i = 1, #page[2], 2 do
  local id = page[2][i]
  if #id > #args.prefix and string.sub(id, 1, #args.prefix) == args.prefix then ids[#ids + 1] = id end
end
return reply({page[1], ids})
