-- Accepts the tenant's access as it stood at args.since (by default now), which ends staleness from before then.
-- Returns whether that ended any.
--include events
if not tenant then return reply(false) end
local since = args.since or now
local cured = is_stale() and number('stale') <= since
save({trusted = math.max(since, number('trusted'))})
if cured then
  save({stale = 0})
  announce_reset()
end
return reply(cured)
