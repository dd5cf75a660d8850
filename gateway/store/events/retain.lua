-- Sets what args.keep gives of the bounds on events (events_ms, events_count, events_bytes), and trims a slice.
-- Returns whether the stream is within them now.
local Events = include('events/events')
local Tenant = include('tenant')

Tenant.create()
if next(args.keep) then Tenant.save(args.keep) end
call('PEXPIRE', Events.KEY, Events.retention().ms)
return reply(Events.trim(Events.load_stream()))
