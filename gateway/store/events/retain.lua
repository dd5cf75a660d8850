-- Sets what args.keep gives of the bounds on events (events_ms, events_count, events_bytes), and trims a slice.
-- Returns whether the stream is within them now.
local Tenant = include('tenant')

return include('once').run(function()
  Tenant.create()
  if next(args.keep) then Tenant.save(args.keep) end
  local Ledger = include('events/ledger')
  Ledger.renew_expiry()
  include('messages/id_sweep').set_expiry()
  return Ledger.trim()
end)
