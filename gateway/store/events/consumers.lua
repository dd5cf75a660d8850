-- Consumer groups. Each has a position in the stream, and loans: the events given out and not yet acknowledged.
local Budget = include('budget')
local Events = include('events/events')
local Consumers = {}

local LAST_USED = key('event-groups')
local POSITION = 'group\n'

function Consumers.loans_key(group)
  return key('event-loans', group)
end

function Consumers.position(group)
  return call('HGET', Events.STATE, POSITION .. group) or '0-0'
end

function Consumers.set_position(group, id)
  call('HSET', Events.STATE, POSITION .. group, id)
end

function Consumers.delete(group)
  call('HDEL', Events.STATE, POSITION .. group)
  call('ZREM', LAST_USED, group)
  call('UNLINK', Consumers.loans_key(group))
  Budget.spend(10)
end

-- Notes that the group is in use, and deletes some that are not. Returns for how many ms the group is now safe.
-- All events that a deleted group had read have expired long before, so it gets none of them twice if it comes back.
function Consumers.renew(group)
  local lifetime = 7 * Events.retention().ms
  if call('ZADD', LAST_USED, now, group) == 1 then
    -- Each new group looks for positions that were stored without a time of use, and starts their clock.
    for _, field in ipairs(call('HRANDFIELD', Events.STATE, 200)) do
      local other = string.match(field, '^' .. POSITION .. '(.+)')
      if other then call('ZADD', LAST_USED, 'NX', now, other) end
    end
  end
  for _, unused in ipairs(call('ZRANGE', LAST_USED, '-inf', now - lifetime, 'BYSCORE', 'LIMIT', 0, 100)) do
    Consumers.delete(unused)
  end
  return lifetime
end

return Consumers
