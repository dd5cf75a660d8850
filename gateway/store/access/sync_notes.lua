-- While a sync runs, other changes note what they touch, and the sync leaves that alone.
-- SYNC is a set of the sync's token and those notes. They are hashed, so that they keep no erased id.
-- args.sync  {token, stamp} in the sync's own calls; the stamp is of the latest change that it knows of
local Budget = include('budget')
local History = include('access/history')
local Tenant = include('tenant')
local Sync = {}

Sync.KEY, Sync.SECONDS = key('sync'), 3600
local in_sync_set = call('SCARD', Sync.KEY)

-- A `name` of '' stands for every team of the group, a `group` of '' for every group, or direct team, of the user.
local function note_of(kind, group, name)
  return redis.sha1hex(kind .. '\n' .. group .. '\n' .. name)
end

function Sync.note(kind, group, name)
  if in_sync_set == 0 or args.sync then return end
  Budget.spend(3)
  call('SADD', Sync.KEY, note_of(kind, group, name))
end

function Sync.is_overtaken(kind, group, name)
  if not args.sync or in_sync_set == 1 then return false end
  Budget.spend(5)
  local whole = kind == 'grant' and note_of(kind, group, '') or note_of(kind, '', name)
  local found = call('SMISMEMBER', Sync.KEY, note_of(kind, group, name), whole)
  return found[1] + found[2] > 0
end

function Sync.is_owner()
  return call('SISMEMBER', Sync.KEY, args.sync.token) == 1
end

function Sync.require()
  if not Sync.is_owner() or args.sync.stamp ~= '' and (not Tenant.record or History.is_lost(args.sync.stamp)) then
    refuse('CONFLICT', 'Another sync took over, the tenant was erased, or Redis lost writes of this sync. '
      .. 'Run it again if it is still needed.')
  end
  call('EXPIRE', Sync.KEY, Sync.SECONDS)
end

-- The present, but later than any removal known to be lost, whose time may come from another server's clock.
function Sync.moment_of_trust()
  return math.max(now, Tenant.record and Tenant.number('stale') + 1 or 0)
end

return Sync
