-- Who gained and lost which teams, flags and buckets between the messages of the log, so that a replay can tell who
-- could read what. An entry is a script's deltas, with the id "<seq of the message before them>-<n>".
-- Those of teams may take a quarter of the log's bytes. Past that the oldest entries are forgotten, and only the users
-- whom they touched are noted: their cursors from before those entries have expired.
-- Those of segments share another quarter, and push nothing out: one that finds no room is forgotten at once. That
-- concerns only the users whom it touched, and only for messages that name its segments.
local Budget = include('budget')
local Indexes = include('indexes')
local Log = include('messages/log')
local Tenant = include('tenant')
local AccessLog = {}

AccessLog.KEY = key('access-log')
local ENTRY_OVERHEAD, MOST_LISTED, MOST_BITMAPS = 32, 2000, 8
local SMALL_ENTRY = 512
-- The hash HELD has the bytes that each flag and experiment takes, and the sorted set SEGMENT_FLOORS the seq of each
-- segment's last forgotten entry.
local HELD, SEGMENT_FLOORS = key('access-log', 'held'), key('access-forgotten', 'segment-floors')
-- One of a list of notes holds a seq for each user. The others are bitmaps of the users of changes too large to go
-- through one by one, and are named by their seq.
local BY_USER = 'users'

-- The names of the notes of teams, or of segments. A field of the tenant lists them.
local function load_notes(is_of_segments)
  local names = {
    field = is_of_segments and 'forgotten_segments' or 'forgotten',
    prefix = key('access-forgotten', is_of_segments and 'segments:' or ''),
  }
  for name in string.gmatch(Tenant.record[names.field] or '', '%S+') do names[#names + 1] = name end
  return names
end

local function all_keys()
  local of_segments = load_notes(true)
  local keys = {AccessLog.KEY, of_segments[1] and SEGMENT_FLOORS}
  for _, names in ipairs({load_notes(false), of_segments}) do
    for _, name in ipairs(names) do keys[#keys + 1] = names.prefix .. name end
  end
  return keys
end

-- False once a key has expired or was evicted.
local function is_whole()
  local keys = all_keys()
  return Tenant.number('access_seq') > 0 and call('EXISTS', unpack(keys)) == #keys
end

local function note_listed(seq, listed, names)
  local operations, size = {}, 0
  for index in string.gmatch(listed, '%d+') do
    operations[size + 1], operations[size + 2], operations[size + 3] = 'SET', 'u40', '#' .. index
    operations[size + 4], size = seq, size + 4
  end
  if names[1] ~= BY_USER then
    table.insert(names, 1, BY_USER)
    call('UNLINK', names.prefix .. BY_USER)
  end
  call_sliced('BITFIELD', names.prefix .. BY_USER, operations)
  Budget.spend(size / 4)
end

local function note_bitmap(seq, bitmap, names)
  local scratch, name = key('scratch'), names.prefix .. seq
  call('SET', scratch, bitmap)
  if call('BITCOUNT', scratch) <= MOST_LISTED then
    note_listed(seq, table.concat(Indexes.list(scratch, 0, MOST_LISTED), ' '), names)
  else
    if names[#names] ~= seq then
      names[#names + 1] = seq
      call('UNLINK', name)
    end
    Indexes.merge(name, scratch)
  end
  call('DEL', scratch)
  if #names > MOST_BITMAPS then
    local oldest = table.remove(names, names[1] == BY_USER and 2 or 1)
    Indexes.merge(names.prefix .. names[names[1] == BY_USER and 2 or 1], names.prefix .. oldest)
    call('UNLINK', names.prefix .. oldest)
  end
end

local function forget(seq, deltas, is_of_segments)
  local names = load_notes(is_of_segments)
  if is_of_segments then
    call('ZREMRANGEBYSCORE', SEGMENT_FLOORS, '-inf', Tenant.number('oldest_seq') - 1)
    for _, delta in ipairs(deltas) do
      for _, segment in ipairs(delta[2]) do call('ZADD', SEGMENT_FLOORS, 'GT', seq, segment) end
    end
    -- These are not forgotten in their order, and a user's note must never go back.
    seq = string.format('%d', math.max(seq, Tenant.number('forgotten_segments_seq')))
    Tenant.save({forgotten_segments_seq = seq})
  end
  for _, delta in ipairs(deltas) do
    if delta[3] ~= '' then note_listed(seq, delta[3], names) else note_bitmap(seq, delta[4], names) end
  end
  Tenant.save({[names.field] = table.concat(names, ' ')})
end

-- Drops the entries that no logged message comes before, and forgets those that are past the bound.
local function trim(most)
  local bytes, segment_bytes = Tenant.number('access_bytes'), Tenant.number('segment_bytes')
  local oldest, needed = Tenant.number('access_oldest'), Tenant.number('oldest_seq')
  while bytes > 0 and (bytes - segment_bytes > most or oldest < needed) and not Budget.is_spent() do
    local entry, following = unpack(call('XRANGE', AccessLog.KEY, '-', '+', 'COUNT', 2))
    local seq, packed, subject = string.match(entry[1], '^%d+'), entry[2][2], entry[2][4]
    local size = #packed + ENTRY_OVERHEAD
    if tonumber(seq) >= needed then forget(seq, cmsgpack.unpack(packed), subject) end
    call('XTRIM', AccessLog.KEY, 'MAXLEN', call('XLEN', AccessLog.KEY) - 1)
    if subject and call('HINCRBY', HELD, subject, -size) <= 0 then call('HDEL', HELD, subject) end
    bytes, segment_bytes = following and bytes - size or 0, following and segment_bytes - (subject and size or 0) or 0
    oldest = following and tonumber(string.match(following[1], '^%d+')) or 0
    Budget.spend(10 + #packed / 500)
  end
  Tenant.save({access_bytes = bytes, segment_bytes = segment_bytes, access_oldest = oldest})
end

-- A flag or experiment gets half of the room that the others have left. The last quarter is for changes of few users.
local function has_room(subject, size, most)
  local free = most - Tenant.number('segment_bytes')
  return (call('HGET', HELD, subject) or 0) + size <= free and (size <= SMALL_ENTRY or free - size >= most / 4)
end

local function write(seq, packed, subject)
  local held, size = Tenant.number('access_bytes'), #packed + ENTRY_OVERHEAD
  call('XADD', AccessLog.KEY, seq .. '-*', 'deltas', packed, unpack(subject and {'subject', subject} or {}))
  if subject then call('HINCRBY', HELD, subject, size) end
  Tenant.save({
    access_bytes = held + size, access_oldest = held == 0 and seq or nil,
    segment_bytes = subject and Tenant.number('segment_bytes') + size,
  })
end

-- The deltas concern only the messages before them, so they need last no longer than those.
function AccessLog.set_expiry()
  for _, name in ipairs(all_keys()) do call('PEXPIRE', name, Log.retention().ms) end
  if Tenant.number('segment_bytes') > 0 then call('PEXPIRE', HELD, Log.retention().ms) end
end

-- For deltas of segments, `subject` names the flag or experiment whose share they take.
function AccessLog.append(deltas, subject)
  if not exists(Log.KEY) then return end
  if not is_whole() then
    call('UNLINK', HELD, SEGMENT_FLOORS, unpack(all_keys()))
    Tenant.save({
      access_floor = AccessLog.floor(), access_bytes = 0, segment_bytes = 0, forgotten = '', forgotten_segments = '',
    })
    call('XADD', AccessLog.KEY, 'MAXLEN', 0, '0-1', '', '') -- the stream must exist, even if this entry finds no room
  end
  local seq, packed, most = Tenant.number('seq'), cmsgpack.pack(deltas), Log.retention().bytes / 4
  Tenant.save({access_seq = seq})
  Budget.renew(2000 + #packed / 3) -- forgetting keeps pace with writing
  if not subject then write(seq, packed) end
  trim(most)
  if subject and has_room(subject, #packed + ENTRY_OVERHEAD, most) then
    write(seq, packed, subject)
  elseif subject then
    forget(seq, deltas, true)
  end
  AccessLog.set_expiry()
end

-- Every cursor before this seq has expired.
function AccessLog.floor()
  return math.max(Tenant.number('access_floor'), is_whole() and 0 or Tenant.number('access_seq'))
end

-- Whether it has every change of a team since the message with this seq, whoever it touched.
function AccessLog.has_teams_since(seq)
  local reaches_back = Tenant.number('access_bytes') > 0 and Tenant.number('access_oldest') < seq
  return AccessLog.floor() < seq and (reaches_back or not load_notes(false)[1])
end

local function floors_in(names, indexes, floor)
  local floors = {}
  for i = 1, #indexes do floors[i] = floor end
  for _, name in ipairs(names) do
    local operations = {}
    for _, index in ipairs(indexes) do
      for _, word in ipairs(name == BY_USER and {'GET', 'u40', '#' .. index} or {'GET', 'u1', index}) do
        operations[#operations + 1] = word
      end
    end
    for i, value in ipairs(call_sliced('BITFIELD_RO', names.prefix .. name, operations)) do
      floors[i] = math.max(floors[i], value * (tonumber(name) or 1))
    end
  end
  return floors
end

-- The same for each of these users. The second list has the seq up to which changes of their segments are forgotten.
function AccessLog.floors(indexes)
  return floors_in(load_notes(false), indexes, AccessLog.floor()), floors_in(load_notes(true), indexes, 0)
end

-- For each of these segments, the seq up to which changes of it are forgotten.
function AccessLog.segment_floors(segments)
  local floors, floor = call_sliced('ZMSCORE', SEGMENT_FLOORS, segments), AccessLog.floor()
  for i = 1, #segments do floors[i] = math.max(floor, floors[i] or 0) end
  return floors
end

return AccessLog
