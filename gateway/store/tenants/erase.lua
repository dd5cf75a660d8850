-- One slice of erasing a tenant. Until the last, nothing can create the tenant again.
-- args.keys  more of its keys to delete;  args.leeway, args.token_lifetime
-- args.last  the server that has been swept. Returns whether that is this one, which ends the erasure.
local History = include('access/history')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')

Revocations.erase_tenant()
if Tenant.record then
  History.emit_change('kick', true)
  Tenant.drop()
end
call('UNLINK', key('sync'))
for _, name in ipairs(args.keys) do
  if name ~= key('revoked') then call('UNLINK', name) end
end
local is_over = args.last == args.server
if is_over then call('UNLINK', key('erasing')) else call('SET', key('erasing'), now + 30000) end
return reply(is_over)
