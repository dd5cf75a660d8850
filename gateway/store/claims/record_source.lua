-- Stores args.source, which says from which queries and database the tenant's access comes. Needs args.claim.
local Claim = include('claims/claim')
local Once = include('once')
local Tenant = include('tenant')

return Once.run(function()
  call('HSET', Claim.KEY, 'source', Tenant.record.epoch .. args.source)
  return true
end)
