-- Accepts the tenant's access, whatever removals from before args.since (by default now) Redis has lost.
-- With args.sync it ends that sync. Returns whether the tenant was stale, and is no longer.
local Events = include('events/events')
local History = include('access/history')
local Once = include('once')
local Sync = include('access/sync_notes')
local Tenant = include('tenant')

if args.sync == nil and not Tenant.record then return reply(false) end

return Once.run(function()
  if args.sync then
    Sync.require()
    call('UNLINK', Sync.KEY)
    Tenant.save({synced = now})
    -- A source without direct members says nothing of their removals.
    if not args.sync.direct and Tenant.number('direct') > 0 then return false end
  end
  local since = args.since or Sync.moment_of_trust()
  local cured = Tenant.is_stale() and Tenant.number('stale') < since
  Tenant.save({trusted = math.max(since, Tenant.number('trusted'))})
  if cured then
    Tenant.save({stale = 0})
    Events.announce_reset()
    History.tell_witnesses()
  end
  return cured
end, true)
