-- The stream that tells backends what happened. An entry's id is "<time in ms>-<its number>", so that a reader
-- can tell how many it has missed. The hash STATE outlives the stream, and holds each consumer group's position.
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

-- The numbers go on in a tenant that has started over. STATE has those of earlier formats, and its ledger is never
-- behind a consumer.
local function last_id()
  local seq, at, ledger = unpack(call('HMGET', Events.STATE, 'seq', 'at', 'ledger'))
  local newest = call('XREVRANGE', Events.KEY, '+', '-', 'COUNT', 1)[1]
  at, seq = tonumber(at) or 0, tonumber(seq) or 0
  for _, id in ipairs({newest and newest[1] or '0-0', ledger and cmsgpack.unpack(ledger).through or nil}) do
    local its_at, its_seq = string.match(id, '(%d+)-(%d+)')
    at, seq = math.max(at, its_at), math.max(seq, its_seq)
  end
  return at, seq
end

-- `at` and `seq` make the newest event's id, and `next_at` is the time that the next will have. `notified` says that
-- the consumers have been woken, and have not read to the end since.
function Events.stream()
  if not stream then
    local seq, at, credit, due, notified = cmsgpack.unpack(Tenant.record.events)
    if not seq then at, seq = last_id() end
    stream = {
      seq = seq, at = at, next_at = math.max(now, at), credit = credit or 0, due = due or 0, notified = notified,
    }
  end
  return stream
end

-- Also saves the tenant's head.
function Events.save()
  Tenant.record.events = cmsgpack.pack(stream.seq, stream.at, stream.credit, stream.due, stream.notified or false)
  Tenant.save_head()
end

-- Wakes the consumers, on one channel for all tenants.
function Events.notify()
  Events.stream().notified = true
  Events.save()
  redis.pcall('PUBLISH', prefix .. 'events', string.sub(hash_tag, 2, -2)) -- the user may lack this channel
end

-- So that a busy tenant notifies seldom.
function Events.notify_once()
  if not Events.stream().notified then Events.notify() end
end

-- The ids as JSON arrays, each short enough that its event fits a webhook's body.
function Events.user_lists(ids, lists)
  local text, half = cjson.encode(ids), math.floor(#ids / 2)
  lists = lists or {}
  if #text <= 48 * 1024 then
    lists[#lists + 1] = text
  else
    Events.user_lists({unpack(ids, 1, half)}, lists)
    Events.user_lists({unpack(ids, half + 1)}, lists)
  end
  return lists
end

-- Each of `texts` is the JSON of one event. It also saves the tenant's head.
function Events.record_all(kind, texts)
  Events.stream()
  local ids = {}
  for i = 1, #texts do
    stream.seq, stream.credit = stream.seq + 1, stream.credit - #texts[i] - Events.CREDIT_PER_EVENT
    ids[i] = string.format('%d-%d', stream.next_at, stream.seq)
    if not call('XADD', Events.KEY, 'NOMKSTREAM', ids[i], 'kind', kind, 'data', texts[i]) then
      call('XADD', Events.KEY, ids[i], 'kind', kind, 'data', texts[i])
      stream.due = 0 -- the new key needs its expiry
    end
  end
  stream.at = stream.next_at
  Events.save()
  if stream.credit < 0 or now >= stream.due then include('events/ledger').trim_after_writing(kind, ids, texts) end
  Events.notify_once()
end

function Events.record(kind, data)
  Events.record_all(kind, {data})
end

-- Uses up a number for an event that can no longer be written, so that consumers are told of the loss.
function Events.record_loss()
  Events.stream()
  stream.seq = stream.seq + 1
  Events.notify()
end

-- Makes every node attach again and tell its sockets to reload, and voids the cursors of those who are away.
function Events.announce_reset()
  Tenant.save({reset = math.max(now, Tenant.number('reset') + 1), reset_seq = Tenant.record.seq})
  Tenant.record.tag = Tenant.next_tag()
  Events.record('reset', cjson.encode({stale = Tenant.is_stale()}))
  Tenant.emit('restart')
end

return Events
