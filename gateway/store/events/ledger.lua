-- Reads the stream of events, and holds it to its retention. The bounds on count and bytes hold for each kind alone,
-- so that a flood of one kind drops no other. Live-only sends are the kind `live` here. Among sends, a user who has
-- more than an eighth of a bound loses their own events first.
--
-- The ledger, a field of Events.STATE, counts the entries some time after they were written:
--   through    the id up to which entries have been counted
--   gap        the highest number that is missing from the stream without its kind being known
--   explained  the number up to which a new count is to take missing entries as known
--   oldest_at  no entry is older
--   unchecked  the bytes that were counted since the last look at Redis's memory
--   kinds      a tally for each, with the number of its last `dropped` entry, and the set of its `heavy` users
-- A tally has `count`, `bytes`, and the id `swept` up to which none of its entries is left. SHARES has one for each
-- user's sends of each kind, under a hash that keeps no erased id.
-- WITHDRAWN has the ids of withdrawn events, by number, so that their absence is not taken for a loss.
local Events = include('events/events')
local Memory = include('messages/memory')
local Ledger = {}

local SHARES, ENTRY_OVERHEAD, MOST_CREDIT, FAIR_SHARE = key('event-shares'), 32, 128 * 1024, 1 / 8
local WITHDRAWN, MOST_WITHDRAWN = key('events-withdrawn'), 100000
local stream, keep, shares, share_names = Events.stream(), Events.retention(), {}, {send = {}, live = {}}
local ledger = cmsgpack.unpack(call('HGET', Events.STATE, 'ledger') or '')
-- Trimming has a budget of its own, so that it neither starves nor is starved by the script that records an event.
local work_left = 5000
-- The entries that this script has just written, by the number before them. They need not be read back.
local just_written = {}

-- Forgets all counts, but not what was dropped.
function Ledger.count_anew(explained)
  ledger = ledger or {gap = 0, kinds = {}}
  ledger.through, ledger.explained, ledger.oldest_at, ledger.unchecked, shares = '0-0', explained or 0, now, 0, {}
  for kind, tally in pairs(ledger.kinds) do
    ledger.kinds[kind] = {count = 0, bytes = 0, swept = '0-0', dropped = tally.dropped, heavy = {}}
  end
  call('UNLINK', SHARES)
  call('HSET', Events.STATE, 'ledger', cmsgpack.pack(ledger))
end

function Ledger.parse_id(id)
  local at, seq = string.match(id, '^(%d+)-(%d+)')
  return tonumber(at), tonumber(seq)
end

local function number_of(id)
  return tonumber(string.match(id, '%d+$'))
end

-- Up to `count` entries from the id `from` to `to`, each as {id, kind, data}, and the work that reading them took.
function Ledger.read(from, to, count)
  local entries, work = call('XRANGE', Events.KEY, from, to, 'COUNT', string.format('%d', count)), 5
  for i, entry in ipairs(entries) do
    entries[i] = {id = entry[1], kind = entry[2][2], data = entry[2][4] or ''}
    work = work + 3 + #entries[i].data / 500
  end
  return entries, work
end

-- How many events have been withdrawn after the number `after`, up to `last`.
function Ledger.count_withdrawn(after, last)
  return call('ZCOUNT', WITHDRAWN, string.format('(%d', after), string.format('%d', last))
end

local function read_after(id, count)
  local entries, work = Ledger.read('(' .. id, '+', count)
  work_left = work_left - work
  return entries
end

-- The entry's kind in the ledger, and for a send the name of its user's share.
local function classify(entry)
  local _, last = string.find(entry.kind == 'send' and entry.data or '', '","cursor":', 1, true)
  if not last then return entry.kind end
  local kind, user = string.byte(entry.data, last + 1) == 34 and 'send' or 'live', string.sub(entry.data, 1, last)
  local names = share_names[kind]
  names[user] = names[user] or string.sub(redis.sha1hex(kind .. user), 1, 16)
  return kind, names[user]
end

local function share_of(name)
  if not shares[name] then
    local count, bytes, swept = cmsgpack.unpack(call('HGET', SHARES, name) or '')
    shares[name], work_left = {count = count or 0, bytes = bytes or 0, swept = swept or '0-0'}, work_left - 4
  end
  return shares[name]
end

local function adjust(tally, entry, step)
  if tally.count == 0 then tally.swept = ledger.through end
  tally.count, tally.bytes = tally.count + step, tally.bytes + step * (#entry.data + ENTRY_OVERHEAD)
end

-- Adds the entry to its tallies with a `step` of 1, or takes it off with -1. Returns the tally of its kind.
local function count_entry(entry, step)
  local kind, name = classify(entry)
  local tally = ledger.kinds[kind] or {count = 0, bytes = 0, swept = '0-0', dropped = 0, heavy = {}}
  ledger.kinds[kind] = tally
  adjust(tally, entry, step)
  if name then
    local share = share_of(name)
    adjust(share, entry, step)
    tally.heavy[name] = (share.count > FAIR_SHARE * keep.count or share.bytes > FAIR_SHARE * keep.bytes) or nil
  end
  return tally
end

-- Takes the entry off the ledger, and adds its id to those that the caller is to delete.
local function drop_entry(entry, ids)
  local tally = count_entry(entry, -1)
  tally.dropped, ids[#ids + 1] = math.max(tally.dropped, number_of(entry.id)), entry.id
  work_left = work_left - 3
end

-- The stream has no event after the number `after`, up to `last`.
local function note_missing(after, last)
  after = math.max(after, ledger.explained)
  local is_lost = last > after and Ledger.count_withdrawn(after, last) < last - after
  if is_lost then ledger.gap = math.max(ledger.gap, last) end
end

-- Each of the next three does a slice of its job, and returns whether it has finished.
local function count_new_entries()
  local counted = number_of(ledger.through)
  while counted < stream.seq do
    if work_left <= 0 then return false end
    local entries = just_written[counted] or read_after(ledger.through, 16)
    just_written[counted] = nil
    for _, entry in ipairs(entries) do
      local number = number_of(entry.id)
      note_missing(counted, number - 1)
      count_entry(entry, 1)
      ledger.through, ledger.unchecked, counted = entry.id, ledger.unchecked + #entry.data, number
    end
    if #entries > 0 then
      ledger.oldest_at = math.min(ledger.oldest_at, (Ledger.parse_id(entries[1].id)))
    else
      note_missing(counted, stream.seq)
      ledger.through, counted = string.format('%d-%d', stream.at, stream.seq), stream.seq
    end
  end
  local length = call('XLEN', Events.KEY)
  for _, tally in pairs(ledger.kinds) do length = length - tally.count end
  if length == 0 then return true end
  Ledger.count_anew() -- the stream has expired, or was evicted
  work_left = work_left - 100
  return work_left > 0 and count_new_entries()
end

local function drop_expired(latest)
  while ledger.oldest_at <= latest do
    if work_left <= 0 then return false end
    ledger.oldest_at = now
    local ids = {}
    for _, entry in ipairs(read_after('0-0', 8)) do
      ledger.oldest_at = Ledger.parse_id(entry.id)
      if ledger.oldest_at > latest then break end
      drop_entry(entry, ids)
    end
    call_sliced('XDEL', Events.KEY, ids)
  end
  return true
end

-- The heavy user with the largest share of the bound on `measure`, if any has more than their fair share of it.
local function heaviest(tally, measure)
  local found, most = nil, FAIR_SHARE * keep[measure]
  for name in pairs(tally.heavy) do
    if share_of(name)[measure] > most then found, most = name, share_of(name)[measure] end
  end
  return found
end

local function drop_excess(kind, most_count, most_bytes)
  local tally, count = ledger.kinds[kind], 1
  local function excess() return tally.count > most_count and 'count' or tally.bytes > most_bytes and 'bytes' end
  while excess() do
    if work_left <= 0 then return false end
    local user = heaviest(tally, excess())
    local loser, ids = user and share_of(user) or tally, {}
    local entries = read_after(loser.swept, count)
    for _, entry in ipairs(entries) do
      if not excess() or user and not tally.heavy[user] then break end
      local its_kind, its_user = classify(entry)
      if its_kind == kind and (not user or its_user == user) then drop_entry(entry, ids) end
      loser.swept = entry.id
    end
    call_sliced('XDEL', Events.KEY, ids)
    if #entries == 0 then loser.count, loser.bytes = 0, 0 end
    count = math.min(2 * count, 16)
  end
  return true
end

local function save(is_done)
  local changed, emptied, credit = {}, {}, is_done and MOST_CREDIT or 0
  for name, share in pairs(shares) do
    if share.count > 0 then
      changed[#changed + 1], changed[#changed + 2] = name, cmsgpack.pack(share.count, share.bytes, share.swept)
    else
      emptied[#emptied + 1] = name
    end
  end
  call_sliced('HSET', SHARES, changed)
  call_sliced('HDEL', SHARES, emptied)
  credit = math.min(credit, keep.count * Events.CREDIT_PER_EVENT, keep.bytes)
  for _, tally in pairs(ledger.kinds) do
    credit = math.min(credit, (keep.count - tally.count) * Events.CREDIT_PER_EVENT, keep.bytes - tally.bytes)
  end
  stream.credit = credit
  call('HSET', Events.STATE, 'ledger', cmsgpack.pack(ledger))
  Events.save()
  -- Only a write renews the stream's expiry, which the shares follow.
  if #changed > 0 then call('PEXPIREAT', SHARES, math.max(stream.due, now) + keep.ms) end
end

-- Trims a slice. Returns whether the stream is within its bounds now.
-- When memory is short, the kind that takes the most also loses its older half.
function Ledger.trim(minds_memory)
  if not ledger then Ledger.count_anew() end
  local is_done, largest, is_short = count_new_entries() and drop_expired(now - keep.ms), 0, false
  if minds_memory and ledger.unchecked >= Memory.STEP then ledger.unchecked, is_short = 0, Memory.is_short() end
  for _, tally in pairs(ledger.kinds) do largest = math.max(largest, tally.bytes) end
  for kind, tally in pairs(ledger.kinds) do
    -- A full kind is left a thousandth below its bounds, which gives the stream some credit.
    local most_count, most_bytes = math.ceil(0.999 * keep.count), math.ceil(0.999 * keep.bytes)
    if is_short and tally.bytes == largest then most_bytes = math.min(largest / 2, most_bytes) end
    is_done = is_done and drop_excess(kind, most_count, most_bytes)
  end
  save(is_done)
  return is_done
end

-- The stream lasts for its retention after the last write that may come before the next renewal.
-- Follow it with `trim`.
function Ledger.renew_expiry()
  stream.due = now + math.ceil(keep.ms / 16)
  call('PEXPIREAT', Events.KEY, stream.due + keep.ms)
  call('PEXPIREAT', SHARES, stream.due + keep.ms)
end

function Ledger.trim_after_writing(kind, ids, texts)
  local entries = {}
  for i, id in ipairs(ids) do entries[i] = {id = id, kind = kind, data = texts[i]} end
  just_written[stream.seq - #ids] = entries
  work_left = work_left + 20 * #ids -- so that trimming keeps up with any number of them
  if now >= stream.due then Ledger.renew_expiry() end
  Ledger.trim(true)
end

-- Deletes these entries of `Ledger.read`, so that no consumer misses them.
function Ledger.withdraw(entries)
  for _, entry in ipairs(entries) do
    local number = number_of(entry.id)
    if call('XDEL', Events.KEY, entry.id) == 1 and ledger and number <= number_of(ledger.through) then
      count_entry(entry, -1)
    end
    call('ZADD', WITHDRAWN, number, entry.id)
  end
  for _, id in ipairs(call('ZRANGE', WITHDRAWN, 0, #entries)) do
    if Ledger.parse_id(id) < now - 2 * keep.ms then call('ZREM', WITHDRAWN, id) end
  end
  call('ZREMRANGEBYRANK', WITHDRAWN, 0, -math.max(keep.count, MOST_WITHDRAWN) - 1)
  call('PEXPIRE', WITHDRAWN, 2 * keep.ms) -- it outlasts the stream
  if ledger then save(false) end
end

-- Whether an event of one of these kinds, with a number above `seq`, may have been dropped.
function Ledger.has_dropped(kinds, seq)
  if not ledger then return false end
  for _, kind in ipairs(kinds) do
    if ledger.kinds[kind] and ledger.kinds[kind].dropped > seq then return true end
  end
  return ledger.gap > seq
end

-- Whether the stream may still have the event with this time and number.
function Ledger.holds(kind, at, number)
  local tally = ledger and ledger.kinds[kind]
  local may_be_dropped = ledger and number <= math.max(ledger.gap, tally and tally.dropped or 0)
  if not may_be_dropped and at > now - keep.ms then return true end
  local id = string.format('%d-%d', at, number)
  return call('XRANGE', Events.KEY, id, id)[1] ~= nil
end

return Ledger
