-- Sets what args.keep gives of the tenant's retention (keep_ms, keep_messages, keep_bytes), and trims a slice.
-- Returns whether the log is within it now.
local AccessLog = include('access/access_log')
local Budget = include('budget')
local Log = include('messages/log')
local Tenant = include('tenant')

Tenant.create()
if next(args.keep) then Tenant.save(args.keep) end
call('PEXPIRE', Log.KEY, Log.retention().ms)
AccessLog.set_expiry()
Log.trim(math.huge)
return reply(not Budget.is_spent())
