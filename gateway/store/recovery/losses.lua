-- Comparing a tenant with a state of it that a node has seen (`History.state`), to find writes that Redis has lost.
local Events = include('events/events')
local History = include('access/history')
local Log = include('messages/log')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')
local Losses = {}

local UNKNOWN = '?'

-- Of two stamps of lost removals, the one that implies the other.
local function later(stamp, other)
  if stamp == UNKNOWN or other == UNKNOWN then return UNKNOWN end
  return History.time_of(stamp) >= History.time_of(other) and stamp or other
end

-- Closes the tenant's teams for a removal that was lost at this time or before. Only a sync that began later, or a
-- later `trust`, makes up for it. `stamp` is the removal's, if it is known. Returns whether it announced a reset.
function Losses.mark_stale(time, stamp)
  if time < Tenant.number('trusted') or time <= Tenant.number('stale') then return false end
  local was_stale = Tenant.is_stale()
  stamp = stamp or UNKNOWN
  Tenant.save({stale = time, missing = was_stale and later(stamp, Tenant.record.missing or UNKNOWN) or stamp})
  if not was_stale then Events.announce_reset() end
  History.tell_witnesses()
  return not was_stale
end

local function is_position_lost(seen)
  if seen.seq >= Tenant.number('seq') then return seen.seq > Tenant.number('seq') or seen.tag ~= Tenant.record.tag end
  local entry = Log.entries(seen.seq + 1, '+', 1)[1]
  if not entry then return false end
  -- The entry after `seen` names the tag before it. One that this version cannot read shows nothing.
  local _, event = pcall(cmsgpack.unpack, entry.event)
  return type(event) == 'table' and type(event[3]) == 'number' and event[3] <= seen.seq + 1 and event[4] ~= seen.tag
end

-- Whether any write that led to this state is gone.
function Losses.is_lost(seen)
  return seen.epoch ~= Tenant.record.epoch or History.is_lost(seen.change) or is_position_lost(seen)
end

-- If a removal that led to this state is gone: the arguments for `mark_stale`.
local function find_lost_removal(seen, knows_epoch, revocation_lost)
  if seen.epoch ~= Tenant.record.epoch then
    -- Data from before an erasing or a flush is back. It holds only if one of the states is of its own epoch,
    -- and no removal was asked for since.
    local is_back = Tenant.number('born') < seen.at
    return is_back and (not knows_epoch or revocation_lost or seen.confirmed > 0) and {seen.at}
  end
  -- A server that had lost writes may have found nothing to remove, and this data may have those very writes.
  if seen.reset > Tenant.number('reset') and seen.confirmed > Tenant.number('confirmed') then return {seen.at} end
  -- A tenant that was stale stays so, unless this data has the removal that was missing there.
  local still_missing = seen.stale > 0 and (seen.missing == UNKNOWN or History.is_lost(seen.missing))
  if History.is_lost(seen.removal) then
    return {seen.at, still_missing and later(seen.removal, seen.missing) or seen.removal}
  end
  return still_missing and {seen.stale, seen.missing}
end

-- Acts on what Redis lacks of these states: a reset for a write, staleness for a removal, new tokens for a revocation.
function Losses.check(states)
  local record, knows_epoch, needs_reset, removals = Tenant.record, false, false, {}
  for _, seen in ipairs(states) do knows_epoch = knows_epoch or record and seen.epoch == record.epoch end
  for _, seen in ipairs(states) do
    local revocation_lost = Revocations.restore(seen.revocation, seen.revoked)
    if record then
      local unannounced = seen.epoch == record.epoch and Tenant.number('reset') <= seen.reset and Losses.is_lost(seen)
      needs_reset = needs_reset or revocation_lost or unannounced
      removals[#removals + 1] = find_lost_removal(seen, knows_epoch, revocation_lost) or nil
    end
  end
  for _, removal in ipairs(removals) do
    if Losses.mark_stale(unpack(removal)) then needs_reset = false end
  end
  if needs_reset then Events.announce_reset() end
end

return Losses
