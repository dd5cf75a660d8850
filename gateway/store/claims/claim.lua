-- A follower's claim on a tenant. Its writes count only while it is the current claim, and record its progress
-- in the same step.
-- KEY is a hash of the claim's `token`, the number of `writes` made under it, the follower's `progress`, and
-- the `source` of the tenant's access.
local Tenant = include('tenant')
local Claim = {KEY = key('claim')}

-- A token or source begins with the tenant's epoch, so that none outlives its tenant.
function Claim.is_of_this_epoch(token)
  return Tenant.record and string.find(token, Tenant.record.epoch, 1, true) == 1
end

-- The token and the writes of the current claim.
local function read()
  local token, writes = unpack(call('HMGET', Claim.KEY, 'token', 'writes'))
  if not (token and Claim.is_of_this_epoch(token)) then return '', 0 end
  return token, tonumber(writes)
end

-- What tells a follower whether the tenant needs loading, as `ClaimState` in claims/__init__.py.
function Claim.state()
  local token, writes = read()
  if not Tenant.record then return {token = token} end
  local source = call('HGET', Claim.KEY, 'source') or ''
  return {
    token = token,
    writes = writes,
    exists = true,
    stale = Tenant.is_stale(),
    synced = Tenant.number('synced') > 0,
    has_sockets = exists(key('attachments')),
    source = Claim.is_of_this_epoch(source) and string.sub(source, #Tenant.record.epoch + 1) or '',
  }
end

-- Runs a write under args.claim, which is {token, writes, progress}.
function Claim.run(operation)
  local token, writes = read()
  if token ~= args.claim.token or writes ~= args.claim.writes then
    refuse('CONFLICT', 'Another follower took the tenant over, or Redis lost writes of this one.')
  end
  local result = operation()
  call('HSET', Claim.KEY, 'writes', writes + 1)
  if args.claim.progress then call('HSET', Claim.KEY, 'progress', args.claim.progress) end
  return result
end

return Claim
