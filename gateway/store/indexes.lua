-- A set of user indexes, in one of two forms under the same key: a bitmap, or a Redis set while it is small.
local Bits = include('bits')
local Budget = include('budget')
local Tenant = include('tenant')
local Indexes = {}

function Indexes.is_sparse(name)
  return call('TYPE', name).ok ~= 'string'
end

Indexes.DENSE_TENANT = 10000 -- with fewer users every team is a bitmap
local TEAM_KEYS = key('teams', '')

-- Past this size a bitmap is the smaller form, or the only one that is quick enough.
-- A team is read for many messages, so it is a set only where that is much smaller.
local function sparse_limit(name)
  local users = Tenant.number('users')
  local limit = math.max(512, math.min(4096, users / 512))
  if string.sub(name, 1, #TEAM_KEYS) ~= TEAM_KEYS then return limit end
  return users < Indexes.DENSE_TENANT and 0 or math.min(limit, users / 128)
end

-- 1 or 0 for each index.
function Indexes.read(name, indexes)
  if not Indexes.is_sparse(name) then return Bits.read(name, indexes) end
  Budget.spend(#indexes + 3)
  return call_sliced('SMISMEMBER', name, indexes)
end

function Indexes.count(name)
  return call(Indexes.is_sparse(name) and 'SCARD' or 'BITCOUNT', name)
end

-- Up to `most` indexes in ascending order, none below `from`.
function Indexes.list(name, from, most)
  local found = {}
  if Indexes.is_sparse(name) then
    local members = call('SORT_RO', name)
    Budget.spend(#members)
    for _, member in ipairs(members) do
      if #found < most and tonumber(member) >= from then found[#found + 1] = tonumber(member) end
    end
    return found
  end
  while #found < most do
    local index = call('BITPOS', name, 1, math.floor(from / 8))
    if index < 0 then break end
    local first = math.floor(index / 8)
    local bytes = {string.byte(call('GETRANGE', name, first, first + 31), 1, -1)}
    for offset, byte in ipairs(bytes) do
      index = (first + offset - 1) * 8
      while byte > 0 do -- bit 0 is the highest
        if byte >= 128 and index >= from and #found < most then found[#found + 1] = index end
        byte, index = byte % 128 * 2, index + 1
      end
    end
    from = (first + 32) * 8
    Budget.spend(5)
  end
  return found
end

local function make_dense(name)
  if not Indexes.is_sparse(name) then return end
  local members = call('SMEMBERS', name)
  call('UNLINK', name)
  Bits.write(name, members, '1')
end

function Indexes.make_sparse_if_small(name)
  if Indexes.is_sparse(name) then return end
  Budget.spend(Tenant.number('users') / 16000)
  if call('BITCOUNT', name) > sparse_limit(name) / 2 then return end
  local members = Indexes.list(name, 0, math.huge)
  call('UNLINK', name)
  call_sliced('SADD', name, members)
end

-- `add` and `remove` return the indexes for which that was a change.
function Indexes.add(name, indexes)
  if Indexes.is_sparse(name) then
    if call('SCARD', name) + #indexes <= sparse_limit(name) then
      local added = Bits.where(indexes, call_sliced('SMISMEMBER', name, indexes), 0)
      Budget.spend(#indexes + 8)
      call_sliced('SADD', name, added)
      return added
    end
    make_dense(name)
  end
  return Bits.where(indexes, Bits.write(name, indexes, '1'), 0)
end

function Indexes.remove(name, indexes)
  if not Indexes.is_sparse(name) then return Bits.where(indexes, Bits.write(name, indexes, '0'), 1) end
  local removed = Bits.where(indexes, call_sliced('SMISMEMBER', name, indexes), 1)
  Budget.spend(#indexes + 5)
  call_sliced('SREM', name, removed)
  return removed
end

-- Makes the key a bitmap of every index that the tenant has given out.
function Indexes.fill(name)
  local users = Tenant.number('users')
  call('SET', name, string.rep('\255', math.floor(users / 8)) .. string.char(256 - 2 ^ (8 - users % 8)))
  Budget.spend(users / 1000)
end

-- `combine` and `subtract` take only bitmaps.
function Indexes.combine(operation, target, ...)
  Budget.spend(3 + call('BITOP', operation, target, ...) / 500)
end

-- Stores those of `name` that are not in `other`. `target` may be `other`, but not `name`.
function Indexes.subtract(target, name, other)
  -- Not AND NOT, which would lose all that lies past the end of a shorter `other`.
  Indexes.combine('AND', target, name, other)
  Indexes.combine('XOR', target, target, name)
end

function Indexes.merge(name, other)
  if Indexes.is_sparse(other) then return Indexes.add(name, call('SMEMBERS', other)) end
  make_dense(name)
  Indexes.combine('OR', name, name, other)
end

-- `name` must be a bitmap, and `other` becomes one.
function Indexes.keep_only(name, other)
  make_dense(other)
  Indexes.combine('AND', name, name, other)
end

-- Keeps those under `name` that are also under `other`, or without `is_in` those that are not.
function Indexes.narrow(name, other, is_in)
  if Indexes.is_sparse(name) then
    local members = Indexes.snapshot(name)
    return Indexes.remove(name, Bits.where(members, Indexes.read(other, members), is_in and 0 or 1))
  end
  local common = key('scratch', 'common')
  call('COPY', other, common)
  make_dense(common)
  Indexes.combine('AND', common, common, name)
  Indexes.combine(is_in and 'AND' or 'XOR', name, name, common)
  call('DEL', common)
end

-- The indexes as a list, or as a bitmap's bytes where that is shorter or there are many.
function Indexes.snapshot(name)
  if Indexes.is_sparse(name) then
    local members = call('SMEMBERS', name)
    Budget.spend(3 + #members / 2)
    return members
  end
  local count, bytes = call('BITCOUNT', name), call('STRLEN', name)
  Budget.spend(5 + bytes / 1000)
  return count <= math.min(200, bytes / 8) and Indexes.list(name, 0, count) or call('GET', name)
end

-- A snapshot of those under `name` that are not under `other`.
function Indexes.difference(name, other)
  if Indexes.is_sparse(name) then
    local members = Indexes.snapshot(name)
    return Bits.where(members, Indexes.read(other, members), 0)
  end
  local rest = key('scratch', 'difference')
  if Indexes.is_sparse(other) then
    Indexes.combine('OR', rest, name)
    Bits.write(rest, call('SMEMBERS', other), '0')
  else
    Indexes.subtract(rest, name, other)
  end
  local found = Indexes.snapshot(rest)
  call('DEL', rest)
  return found
end

return Indexes
