-- The stream that tells backends what happened.
--include tenant
local EVENTS, EVENTS_KEPT = key('events'), 100000

local function record_event(kind, data)
  call('XADD', EVENTS, 'MAXLEN', '~', EVENTS_KEPT, '*', 'kind', kind, 'data', cjson.encode(data))
end

-- Makes every node attach again and tell its sockets to reload.
local function announce_reset()
  save({reset = math.max(now, number('reset') + 1)})
  record_event('reset', {stale = is_stale()})
  emit('restart')
end
