-- Registers a holder, after checking that Redis still has all that the node has seen of the tenant.
-- args.holder      its name
-- args.issued_at   of the newest token that waits, so that revoked tokens cannot bring an erased tenant back
-- args.seen        {epoch, seq, tag, change, removal, reset}, unless the node is new to the tenant
-- Returns `Attachment`, or false if the tenant's tokens are revoked. Marker 0 shows where it ran.
--include holder
--include events
--include revocations
if not tenant and args.issued_at <= revoked_until() then return reply(false) end
create_tenant()

local function is_position_lost(seen)
  if seen.seq >= number('seq') then return seen.seq > number('seq') or seen.tag ~= tenant.tag end
  local entry = call('XRANGE', key('log'), seen.seq + 1, '+', 'COUNT', 1)[1]
  local event = entry and cmsgpack.unpack(entry[2][2])
  return event and event[3] <= seen.seq + 1 and event[4] ~= seen.tag
end

local seen, lost = args.seen, false
if seen then
  lost = seen.epoch ~= tenant.epoch or is_lost(seen.change) or is_position_lost(seen) or false
  -- After a flush there is no access to come back, and a later sync or trust has settled the matter.
  local exposed = seen.removal ~= '' and time_of(seen.removal) >= math.max(number('born'), number('trusted'))
    and is_lost(seen.removal)
  local was_stale = is_stale()
  -- The time of the latest lost removal, because only a sync that began after it can make up for it.
  if exposed then save({stale = math.max(number('stale'), time_of(seen.removal))}) end
  if exposed and not was_stale then
    announce_reset()
  elseif lost and number('reset') <= seen.reset then -- else another node has announced it
    announce_reset()
  end
end

call('HSET', HOLDERS, args.holder, 'live')
emit('marker', args.holder, 0)
return reply({
  {tenant.epoch, number('seq'), tenant.tag, tenant.change, tenant.removal, number('reset')},
  lost, is_stale(), call('HKEYS', HOLDERS),
})
