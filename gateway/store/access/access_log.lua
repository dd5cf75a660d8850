-- Who gained and lost which teams between the messages of the log, so that a replay can tell who could read what.
-- An entry is a script's deltas, with the id "<seq of the message before them>-<n>". The stream may take a quarter
-- of the log's bytes. Past that its oldest entries are forgotten, and only the users whom they touched are noted:
-- their cursors from before those entries have expired.
local Budget = include('budget')
local Indexes = include('indexes')
local Log = include('messages/log')
local Tenant = include('tenant')
local AccessLog = {}

AccessLog.KEY = key('access-log')
local ENTRY_OVERHEAD, MOST_LISTED, MOST_BITMAPS = 32, 2000, 8
-- The tenant's field `forgotten` names the keys with those notes. This one holds a seq for each user. The others are
-- bitmaps of the users of changes too large to go through one by one, and are named by their seq.
local BY_USER = 'users'

local function note_key(name)
  return key('access-forgotten', name)
end

local function note_names()
  local names = {}
  for name in string.gmatch(Tenant.record.forgotten or '', '%S+') do names[#names + 1] = name end
  return names
end

local function all_keys()
  local keys = {AccessLog.KEY}
  for _, name in ipairs(note_names()) do keys[#keys + 1] = note_key(name) end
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
    call('UNLINK', note_key(BY_USER))
  end
  call_sliced('BITFIELD', note_key(BY_USER), operations)
  Budget.spend(size / 4)
end

local function note_bitmap(seq, bitmap, names)
  local scratch, name = key('scratch'), note_key(seq)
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
    Indexes.merge(note_key(names[names[1] == BY_USER and 2 or 1]), note_key(oldest))
    call('UNLINK', note_key(oldest))
  end
end

-- Drops the entries that no logged message comes before, and forgets those that are past the bound.
local function trim()
  local most, bytes, names = Log.retention().bytes / 4, Tenant.number('access_bytes'), note_names()
  local oldest = Tenant.number('access_oldest')
  while bytes > 0 and (bytes > most or oldest < Tenant.number('oldest_seq')) and not Budget.is_spent() do
    local entry, following = unpack(call('XRANGE', AccessLog.KEY, '-', '+', 'COUNT', 2))
    local seq, packed = string.match(entry[1], '^%d+'), entry[2][2]
    for _, delta in ipairs(tonumber(seq) >= Tenant.number('oldest_seq') and cmsgpack.unpack(packed) or {}) do
      if delta[3] ~= '' then note_listed(seq, delta[3], names) else note_bitmap(seq, delta[4], names) end
    end
    call('XTRIM', AccessLog.KEY, 'MAXLEN', call('XLEN', AccessLog.KEY) - 1)
    bytes = following and bytes - #packed - ENTRY_OVERHEAD or 0
    oldest = following and tonumber(string.match(following[1], '^%d+')) or 0
    Budget.spend(10 + #packed / 500)
  end
  Tenant.save({access_bytes = bytes, access_oldest = oldest, forgotten = table.concat(names, ' ')})
end

-- The deltas concern only the messages before them, so they need last no longer than those.
function AccessLog.set_expiry()
  for _, name in ipairs(all_keys()) do call('PEXPIRE', name, Log.retention().ms) end
end

function AccessLog.append(deltas)
  if not exists(Log.KEY) then return end
  if not is_whole() then
    call('UNLINK', unpack(all_keys()))
    Tenant.save({access_floor = AccessLog.floor(), access_bytes = 0, forgotten = ''})
  end
  local seq, packed, held = Tenant.number('seq'), cmsgpack.pack(deltas), Tenant.number('access_bytes')
  call('XADD', AccessLog.KEY, seq .. '-*', 'deltas', packed)
  local oldest = held == 0 and seq or nil
  Tenant.save({access_seq = seq, access_bytes = held + #packed + ENTRY_OVERHEAD, access_oldest = oldest})
  Budget.renew(2000 + #packed / 3) -- forgetting keeps pace with writing
  trim()
  AccessLog.set_expiry()
end

-- Every cursor before this seq has expired.
function AccessLog.floor()
  return math.max(Tenant.number('access_floor'), is_whole() and 0 or Tenant.number('access_seq'))
end

-- The same for each of these users.
function AccessLog.floors(indexes)
  local floors, floor = {}, AccessLog.floor()
  for i = 1, #indexes do floors[i] = floor end
  for _, name in ipairs(note_names()) do
    local operations = {}
    for _, index in ipairs(indexes) do
      for _, word in ipairs(name == BY_USER and {'GET', 'u40', '#' .. index} or {'GET', 'u1', index}) do
        operations[#operations + 1] = word
      end
    end
    for i, value in ipairs(call_sliced('BITFIELD_RO', note_key(name), operations)) do
      floors[i] = math.max(floors[i], value * (tonumber(name) or 1))
    end
  end
  return floors
end

return AccessLog
