-- {messages, estimated senders} of args.team from the day args.first to args.last.
local Days = include('activity/days')
local Tenant = include('tenant')

if not Tenant.record then return reply({0, 0}) end
local messages, senders = 0, {}
for day = args.first, args.last do
  messages = messages + (call('ZSCORE', Days.key('team-messages', day), args.team) or 0)
  senders[#senders + 1] = Days.key('team-senders', day, args.team)
end
return reply({messages, call('PFCOUNT', unpack(senders))})
