-- The only script that runs on a tenant from another server process, or in an older format. Returns `Review`.
-- args.seen     states of the tenant that a node has seen, each of which Redis must still have
-- args.verdict  {origin, stale, reset}: hands the tenant over to this server, if it is still that of `origin`
local Attachment = include('presence/attachment')
local Events = include('events/events')
local History = include('access/history')
local Losses = include('recovery/losses')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')

local record, verdict = Tenant.record, args.verdict
if record and record.format ~= Tenant.FORMAT then include('recovery/migration').run() end
Revocations.prune()
Losses.check(args.seen)

if record and verdict and verdict.origin == record.server then
  Tenant.save({server = args.server})
  local announced = verdict.stale and Losses.mark_stale(math.max(now, Tenant.number('trusted')))
  if verdict.reset and not announced then Events.announce_reset() end
end
local origin = record and record.server ~= args.server and record.server
return reply({History.state(), origin or '', call('HKEYS', Attachment.KEY)})
