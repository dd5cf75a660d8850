-- The only script that runs on a tenant from another server process, or in an older format. Returns `Review`.
-- args.seen        states of the tenant that a node has seen, each of which Redis must still have
-- args.judgements  {stale, reset} by server process: hands a tenant that one of those last had over to this server
-- args.announce    tells the witnesses the state of a tenant that is open
local Attachment = include('presence/attachment')
local Events = include('events/events')
local History = include('access/history')
local Losses = include('recovery/losses')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')

local record = Tenant.record
if record and record.format ~= Tenant.FORMAT then include('recovery/migration').run() end
Revocations.prune()
Losses.check(args.seen)

local judgement = record and args.judgements and args.judgements[record.server]
if judgement then
  Tenant.save({server = args.server})
  local announced = judgement.stale and Losses.mark_stale(math.max(now, Tenant.number('trusted')))
  if judgement.reset and not announced then Events.announce_reset() end
end
local origin = record and record.server ~= args.server and record.server
if args.announce and not origin then History.tell_witnesses('', 0, call('HKEYS', Attachment.KEY)) end
return reply({History.state(), origin or ''})
