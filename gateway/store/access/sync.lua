-- Begins a sync in the place of any other, or with args.abandon gives it up. `trust` ends one that succeeded.
-- Returns {the time from which on it makes up for lost removals, the stamp of the latest change}.
local Once = include('once')
local Sync = include('access/sync_notes')
local Tenant = include('tenant')

return Once.run(function()
  if args.abandon then
    if Sync.is_owner() then call('UNLINK', Sync.KEY) end
  elseif not Sync.is_owner() then
    call('UNLINK', Sync.KEY)
    call('SADD', Sync.KEY, args.sync.token)
    call('EXPIRE', Sync.KEY, Sync.SECONDS)
  end
  return {Sync.moment_of_trust(), Tenant.record and Tenant.record.change or ''}
end)
