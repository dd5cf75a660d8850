-- Claims the tenant, which voids any earlier claim. Returns {the new token, the `ClaimState` before, the progress}.
-- args.held  the caller's last claim, if it had one
local Claim = include('claims/claim')
local Events = include('events/events')
local Tenant = include('tenant')

local before, held = Claim.state(), args.held
Tenant.create()
-- The lost writes may be messages that no node has seen, and then no node would announce the loss.
if held and Claim.is_of_this_epoch(held.token)
  and (before.token < held.token or before.token == held.token and before.writes < held.writes) then
  Events.announce_reset()
end
-- A token is made here, so that an attempt that was stuck in the network cannot bring an old one back.
local token = string.format('%s%012d%06d', Tenant.record.epoch, clock[1], clock[2])
call('HSET', Claim.KEY, 'token', token, 'writes', 0)
return reply({token, before, call('HGET', Claim.KEY, 'progress') or ''})
