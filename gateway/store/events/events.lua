-- The stream that tells backends what happened. An entry's id is "<time in ms>-<its number>", so that a reader
-- can tell how many it has missed. The hash STATE outlives the stream, and also holds each consumer group's position.
-- Recording only spends the stream's `credit`. When that runs out, or at the time `due`, ledger.lua trims it.
local Tenant = include('tenant')
local Events = {KEY = key('events'), STATE = key('event-state'), CREDIT_PER_EVENT = 1024} -- beside its bytes

local stream

function Events.retention()
  return {
    ms = tonumber(Tenant.record.events_ms) or 24 * 3600000,
    count = tonumber(Tenant.record.events_count) or 100000,
    bytes = tonumber(Tenant.record.events_bytes) or 64 * 1024 * 1024,
  }
end

-- `at` and `seq` make the newest event's id, and `next_at` is the time that the next will have.
function Events.stream()
  if not stream then
    local seq, at, credit, due, notified = unpack(call('HMGET', Events.STATE, 'seq', 'at', 'credit', 'due', 'notified'))
    if not seq then call('UNLINK', Events.KEY) end
    at = tonumber(at) or 0
    stream = {
      seq = tonumber(seq) or 0, at = at, next_at = math.max(now, at),
      credit = tonumber(credit) or 0, due = tonumber(due) or 0, notified = notified,
    }
  end
  return stream
end

-- Wakes the consumers, on one channel for all tenants.
function Events.notify()
  call('HSET', Events.STATE, 'notified', '1')
  if stream then stream.notified = true end
  redis.pcall('PUBLISH', prefix .. 'events', string.sub(hash_tag, 2, -2)) -- the user may lack this channel
end

-- Notifies once until a consumer has read to the end and cleared `notified`, so that a busy tenant notifies seldom.
function Events.notify_once()
  if not Events.stream().notified then Events.notify() end
end

-- Each of `texts` is the JSON of one event.
function Events.record_all(kind, texts)
  Events.stream()
  local at, seq = string.format('%d', stream.next_at), nil
  for i = 1, #texts do
    stream.seq, stream.credit = stream.seq + 1, stream.credit - #texts[i] - Events.CREDIT_PER_EVENT
    seq = string.format('%d', stream.seq)
    if not call('XADD', Events.KEY, 'NOMKSTREAM', at .. '-' .. seq, 'kind', kind, 'data', texts[i]) then
      call('XADD', Events.KEY, at .. '-' .. seq, 'kind', kind, 'data', texts[i])
      stream.due = 0 -- the new key needs its expiry
    end
  end
  stream.at = stream.next_at
  call('HSET', Events.STATE, 'seq', seq, 'at', at, 'credit', string.format('%d', stream.credit))
  if stream.credit < 0 or now >= stream.due then include('events/ledger').trim_after_writing(#texts) end
  if not stream.notified then Events.notify() end
end

function Events.record(kind, data)
  Events.record_all(kind, {data})
end

-- Uses up a number for an event that can no longer be written, so that consumers are told of the loss.
function Events.record_loss()
  Events.stream()
  stream.seq = call('HINCRBY', Events.STATE, 'seq', 1)
  Events.notify()
end

-- Makes every node attach again and tell its sockets to reload, and voids the cursors of those who are away.
function Events.announce_reset()
  Tenant.save({reset = math.max(now, Tenant.number('reset') + 1), reset_seq = Tenant.record.seq})
  Tenant.record.tag = Tenant.next_tag()
  Tenant.save_head()
  Events.record('reset', cjson.encode({stale = Tenant.is_stale()}))
  Tenant.emit('restart')
end

return Events
