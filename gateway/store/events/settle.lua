-- Ends args.group's loans of the events args.ids: for good, or, given the loans' args.deadline, by giving them back.
-- With args.delay_ms they are lent again only after that time.
local Consumers = include('events/consumers')
local Events = include('events/events')
local Tenant = include('tenant')

local LOANS = Consumers.loans_key(args.group)
if not args.deadline then
  call_sliced('ZREM', LOANS, args.ids)
elseif Tenant.record then
  for _, id in ipairs(args.ids) do
    -- An event with another deadline has been lent to someone else since. Without a delay, the others get their own
    -- number as their deadline, which is long past and keeps them in order.
    local due = args.delay_ms and now + args.delay_ms or tonumber(string.match(id, '%-(%d+)'))
    if tonumber(call('ZSCORE', LOANS, id)) == args.deadline then call('ZADD', LOANS, due, id) end
  end
  Events.notify()
end
return reply(true)
