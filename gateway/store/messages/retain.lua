-- Sets what args.keep gives of the tenant's retention (keep_ms, keep_messages, keep_bytes), and trims a slice.
-- Returns whether the log is within it now.
local Tenant = include('tenant')

return include('once').run(function()
  Tenant.create()
  if next(args.keep) then Tenant.save(args.keep) end
  include('access/access_log').set_expiry()
  include('messages/id_sweep').set_expiry()
  local is_done = include('messages/log_trimming').trim()
  Tenant.save_head()
  return is_done
end)
