-- Tells the witnesses the tenant's state after a removal, and asks them to send args.number to args.reply_to.
-- Returns how many are listening.
local History = include('access/history')
local Tenant = include('tenant')

if Tenant.record then Tenant.save({confirmed = now}) end -- also if there was nothing to remove
return reply(History.tell_witnesses(args.reply_to, args.number))
