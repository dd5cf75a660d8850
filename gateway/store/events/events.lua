-- The stream that tells backends what happened. An entry's id is "<time in ms>-<its number>", so that a reader
-- can tell how many it has missed. The hash STATE outlives the stream, and also holds each consumer group's position.
--
-- The bounds on count and bytes hold for each kind by itself, so that a flood of one kind drops no other. The ledger
-- has what that needs:
--   through  the id up to which entries have been counted
--   gap      the highest number that is missing from the stream without its kind being known
--   kinds    for each: its `count` and `bytes`, the number of its last `dropped` entry, and the id `swept` up to which
--            none of it is left
local Memory = include('messages/memory')
local Tenant = include('tenant')
local Events = {}

Events.KEY, Events.STATE = key('events'), key('event-state')
local ENTRY_OVERHEAD = 32
-- Trimming has a budget of its own, so that it neither starves nor is starved by the script that records an event.
local work_left = 5000

function Events.retention()
  return {
    ms = tonumber(Tenant.record.events_ms) or 24 * 3600000,
    count = tonumber(Tenant.record.events_count) or 100000,
    bytes = tonumber(Tenant.record.events_bytes) or 64 * 1024 * 1024,
  }
end

function Events.parse_id(id)
  local at, seq = string.match(id, '^(%d+)-(%d+)')
  return tonumber(at), tonumber(seq)
end

local function number_of(id)
  return tonumber(string.match(id, '%-(%d+)'))
end

-- Up to `count` entries from the id `from` to `to`, each as {id, kind, data}, and the work that reading them took.
function Events.read(from, to, count)
  local entries, work = call('XRANGE', Events.KEY, from, to, 'COUNT', count), 5
  for i, entry in ipairs(entries) do
    entries[i] = {id = entry[1], kind = entry[2][2], data = entry[2][4] or ''}
    work = work + 3 + #entries[i].data / 500
  end
  return entries, work
end

local function read_after(id, count)
  local entries, work = Events.read('(' .. id, '+', count)
  work_left = work_left - work
  return entries
end

function Events.load_stream()
  local state = call('HMGET', Events.STATE, 'seq', 'at', 'written', 'oldest_at', 'ledger', 'notified')
  if not state[1] then call('UNLINK', Events.KEY) end
  local seq, ledger, counted = tonumber(state[1]) or 0, state[5] and cmsgpack.unpack(state[5]), 0
  for _, tally in pairs(ledger and ledger.kinds or {}) do counted = counted + tally.count end
  -- A ledger that does not match the stream, as when the key has expired, is made anew.
  if not ledger or number_of(ledger.through) == seq and counted ~= call('XLEN', Events.KEY) then
    ledger = {through = '0-0', gap = 0, kinds = {}}
  end
  return {
    seq = seq, at = tonumber(state[2]) or 0, written = tonumber(state[3]) or 0, oldest_at = tonumber(state[4]) or now,
    ledger = ledger, notified = state[6],
  }
end

local function count_entry(ledger, id, kind, data)
  local tally = ledger.kinds[kind] or {count = 0, bytes = 0, dropped = 0, swept = '0-0'}
  if tally.count == 0 then tally.swept = ledger.through end
  tally.count, tally.bytes = tally.count + 1, tally.bytes + #data + ENTRY_OVERHEAD
  ledger.kinds[kind], ledger.through = tally, id
end

-- Takes the entry off the ledger, and adds its id to those that the caller is to delete.
local function drop_entry(ledger, entry, ids)
  local tally = ledger.kinds[entry.kind]
  tally.count, tally.bytes = tally.count - 1, tally.bytes - #entry.data - ENTRY_OVERHEAD
  tally.dropped, ids[#ids + 1] = number_of(entry.id), entry.id
  work_left = work_left - 3
end

-- Each of the next three does a slice of its job, and returns whether it has finished.
local function update_ledger(stream)
  local ledger = stream.ledger
  while number_of(ledger.through) < stream.seq do
    if work_left <= 0 then return false end
    local entries = read_after(ledger.through, 16)
    for _, entry in ipairs(entries) do
      if number_of(entry.id) > number_of(ledger.through) + 1 then ledger.gap = number_of(entry.id) - 1 end
      count_entry(ledger, entry.id, entry.kind, entry.data)
    end
    if #entries == 0 then ledger.through, ledger.gap = stream.at .. '-' .. stream.seq, stream.seq end
  end
  return true
end

local function drop_expired(stream, latest)
  while stream.oldest_at <= latest do
    if work_left <= 0 then return false end
    stream.oldest_at = now
    local ids = {}
    for _, entry in ipairs(read_after('0-0', 8)) do
      stream.oldest_at = Events.parse_id(entry.id)
      if stream.oldest_at > latest then break end
      drop_entry(stream.ledger, entry, ids)
    end
    call_sliced('XDEL', Events.KEY, ids)
  end
  return true
end

local function drop_excess(ledger, kind, most_count, most_bytes)
  local tally, count = ledger.kinds[kind], 1
  local function is_over() return tally.count > most_count or tally.bytes > most_bytes end
  while is_over() do
    if work_left <= 0 then return false end
    local entries, ids = read_after(tally.swept, count), {}
    for _, entry in ipairs(entries) do
      if not is_over() then break end
      tally.swept = entry.id
      if entry.kind == kind then drop_entry(ledger, entry, ids) end
    end
    call_sliced('XDEL', Events.KEY, ids)
    if #entries == 0 then tally.count, tally.bytes = 0, 0 end
    count = math.min(2 * count, 16)
  end
  return true
end

-- Trims a slice, and saves the state. Returns whether the stream is within its bounds now.
-- When memory is short, the kind that takes the most also loses its older half.
function Events.trim(stream, is_memory_short)
  local keep, ledger, largest = Events.retention(), stream.ledger, 0
  local done = update_ledger(stream) and drop_expired(stream, now - keep.ms)
  for _, tally in pairs(ledger.kinds) do largest = math.max(largest, tally.bytes) end
  for kind, tally in pairs(ledger.kinds) do
    local most_bytes = is_memory_short and tally.bytes == largest and math.min(largest / 2, keep.bytes) or keep.bytes
    done = done and drop_excess(ledger, kind, keep.count, most_bytes)
  end
  call('HSET', Events.STATE, 'seq', stream.seq, 'at', stream.at, 'written', stream.written,
    'oldest_at', stream.oldest_at, 'ledger', cmsgpack.pack(ledger))
  return done
end

-- Whether an event of one of these kinds, with a number above `seq`, may have been dropped.
function Events.has_dropped(stream, kinds, seq)
  for _, kind in ipairs(kinds) do
    local tally = stream.ledger.kinds[kind]
    if tally and tally.dropped > seq then return true end
  end
  return stream.ledger.gap > seq
end

-- Wakes the consumers, on one channel for all tenants.
function Events.notify()
  call('HSET', Events.STATE, 'notified', 1)
  redis.pcall('PUBLISH', prefix .. 'events', string.sub(hash_tag, 2, -2)) -- the user may lack this channel
end

-- Notifies once until a consumer has read to the end and called `rearm`, so that a busy tenant notifies seldom.
function Events.notify_once()
  if call('HEXISTS', Events.STATE, 'notified') == 0 then Events.notify() end
end

function Events.rearm()
  call('HDEL', Events.STATE, 'notified')
end

-- Each of `texts` is the JSON of one event.
function Events.record_all(kind, texts)
  local stream = Events.load_stream()
  local is_counted, written = number_of(stream.ledger.through) == stream.seq, stream.written
  stream.at = math.max(now, stream.at)
  for _, data in ipairs(texts) do
    stream.seq, stream.written = stream.seq + 1, stream.written + #data + ENTRY_OVERHEAD
    local id = call('XADD', Events.KEY, string.format('%d-%d', stream.at, stream.seq), 'kind', kind, 'data', data)
    if is_counted then count_entry(stream.ledger, id, kind, data) end
    work_left = work_left + 15 -- so that trimming keeps up with any number of them
  end
  call('PEXPIRE', Events.KEY, Events.retention().ms)
  Events.trim(stream, Memory.is_short(written, stream.written - written))
  if not stream.notified then Events.notify() end
end

function Events.record(kind, data)
  Events.record_all(kind, {data})
end

-- Uses up a number for an event that can no longer be written, so that consumers are told of the loss.
function Events.record_loss()
  call('HINCRBY', Events.STATE, 'seq', 1)
  Events.notify()
end

-- Makes every node attach again and tell its sockets to reload, and voids the cursors of those who are away.
function Events.announce_reset()
  local reset = math.max(now, Tenant.number('reset') + 1)
  Tenant.save({reset = reset, reset_seq = Tenant.number('seq'), tag = Tenant.next_tag()})
  Events.record('reset', cjson.encode({stale = Tenant.is_stale()}))
  Tenant.emit('restart')
end

return Events
