-- A tenant's items. An item's id is "<team>\n<key>". Three keys hold them all, and outlive the last item a little:
--   items       a hash: "i<id>" has an item's record, "d<id>" its data, "<number> <id>" each full chunk of its text,
--               and "t<team>" how many items and bytes the team holds
--   item-index  "t<id>" for each item and "a<author>\n<id>" for each that has an author, in byte order
--   item-due    the ids, each with a time before which it neither expires nor is abandoned
-- The field `items` of the tenant's record packs their sum, and is there for as long as the keys should be.
--
-- An item is a table that is never changed, only replaced with `put`. Nothing is written until `save`.
--   size, ms, changed, author   what it counts towards the limits, its lifetime, and when that began
--   status, chunks, tail        if it is streamed. `tail` is the text after the full chunks, so an append moves little.
--   fresh                       by number, the chunks that Redis lacks. Copies share it, so it may hold later ones too.
--   data                        its JSON, only in the script that sets it
local Budget = include('budget')
local Tenant = include('tenant')
local Items = {CHUNK = 512}

local HASH, INDEX, DUE = key('items'), key('item-index'), key('item-due')
local SILENCE = 60000 -- after which an open item is abandoned
local SLACK = 120000 -- lets the keys' expiry be renewed seldom

local stored, current, changed, swept, teams = {}, {}, {}, {}, {}
local told_teams, told = {}, {}

local packed, reset = unpack(call('HMGET', Tenant.KEY, 'items', 'reset'))
local sum = {}
sum.bytes, sum.due, sum.lasts, sum.unchecked, sum.reset = cmsgpack.unpack(packed or '')
Items.sum = sum

local function begin_empty()
  packed = nil
  sum.bytes, sum.due, sum.lasts, sum.unchecked, sum.reset = 0, math.huge, 0, 0, reset
end

-- Drops every item. Only DEL frees the memory at once.
function Items.drop(command)
  call(command, HASH, INDEX, DUE)
  if packed then call('HDEL', Tenant.KEY, 'items') end
  if packed and Tenant.record then Tenant.emit('items-dropped', args.server) end
  begin_empty()
end

-- Redis may have evicted one of the keys. And what is from before a reset may have been withdrawn since.
local found = call('EXISTS', HASH, INDEX, DUE)
if not packed and found == 0 then
  begin_empty()
elseif not (packed and found == 3 and Tenant.record and sum.reset == reset) then
  Items.drop('UNLINK')
end

function Items.split(id)
  return string.match(id, '^([^\n]*)\n(.*)$')
end

-- {count, bytes}, with this script's changes.
function Items.team(name)
  if not teams[name] then
    local count, bytes = cmsgpack.unpack(call('HGET', HASH, 't' .. name) or '')
    teams[name] = {count = count or 0, bytes = bytes or 0}
  end
  return teams[name]
end

-- The JSON of a change as observers get it. `rest` has its further fields, each after a comma.
function Items.describe(op, name, rest)
  return '{"op":"' .. op .. '","key":' .. cjson.encode(name) .. (rest or '') .. '}'
end

-- Replaces an item that `get` has given, or with false deletes it. Observers are told the `change`, if there is one.
function Items.put(team, id, item, change)
  local before, totals = current[id], Items.team(team)
  local growth = (item and item.size or 0) - (before and before.size or 0)
  totals.count, totals.bytes = totals.count + (item and 1 or 0) - (before and 1 or 0), totals.bytes + growth
  sum.bytes, sum.unchecked = sum.bytes + growth, sum.unchecked + math.max(growth, 0)
  current[id], changed[id] = item, true
  Budget.spend(item and before and not item.data and 8 or 20 + math.abs(growth) / 300)
  if not change then return end
  if not told[team] then told_teams[#told_teams + 1], told[team] = team, {} end
  table.insert(told[team], change)
end

function Items.copy(item)
  return {
    size = item.size, ms = item.ms, changed = now, author = item.author,
    status = item.status, chunks = item.chunks, tail = item.tail, fresh = item.fresh, data = item.data,
  }
end

-- The item with more text. Chunks are cut off at once, or each append of a long post would copy all before it.
function Items.extended(item, text)
  local tail, start = item.tail .. text, 1
  item = Items.copy(item)
  while start + Items.CHUNK - 1 <= #tail do
    item.fresh = item.fresh or {}
    item.fresh[item.chunks] = string.sub(tail, start, start + Items.CHUNK - 1)
    item.chunks, start = item.chunks + 1, start + Items.CHUNK
  end
  item.status, item.tail = 'open', string.sub(tail, start)
  return item
end

-- The item with its last status, and that change.
function Items.finished(item, name, status)
  item = Items.copy(item)
  item.status = status
  return item, Items.describe('finish', name, ',"status":"' .. status .. '"')
end

function Items.delete(id)
  local team, name = Items.split(id)
  if Items.get(id) then Items.put(team, id, false, Items.describe('delete', name)) end
end

local function due_of(item)
  return item.changed + (item.status == 'open' and math.min(item.ms, SILENCE) or item.ms)
end

-- The item as it is now, or false. If its time has come, this expires or abandons it.
function Items.get(id)
  if current[id] ~= nil then return current[id] end
  local size, ms, at, author, status, chunks, tail = cmsgpack.unpack(call('HGET', HASH, 'i' .. id) or '')
  local item = size and {
    size = size, ms = ms, changed = at, author = author, status = status, chunks = chunks, tail = tail,
  } or false
  stored[id], current[id] = item, item
  Budget.spend(4)
  if item and now >= at + ms then
    Items.delete(id)
  elseif item and now >= due_of(item) then
    local team, name = Items.split(id)
    local abandoned, change = Items.finished(item, name, 'abandoned')
    abandoned.changed = at -- so that its expiry does not depend on when this was noticed
    Items.put(team, id, abandoned, change)
  end
  return current[id]
end

function Items.length(item)
  return item.chunks * Items.CHUNK + #item.tail
end

-- The item's text from the byte `offset` on, at least up to the byte `limit`.
function Items.text(id, item, offset, limit)
  local first, fields, fresh = math.min(math.floor(offset / Items.CHUNK), item.chunks), {}, item.fresh or {}
  local last = math.min(math.ceil(limit / Items.CHUNK), item.chunks) - 1
  for number = first, last do
    if not fresh[number] then fields[#fields + 1] = string.format('%d ', number) .. id end
  end
  local parts = call_sliced('HMGET', HASH, fields)
  for number = first + #parts, last do parts[#parts + 1] = fresh[number] end
  if first + #parts == item.chunks then parts[#parts + 1] = item.tail end
  return string.sub(table.concat(parts), offset - first * Items.CHUNK + 1)
end

function Items.data(id)
  return call('HGET', HASH, 'd' .. id) or 'null'
end

-- The ids that were saved under "t<team>" or "a<author>", in order. Without `most`, all of them.
function Items.indexed(under, most)
  local ids = call('ZRANGEBYLEX', INDEX, '[' .. under .. '\n', '(' .. under .. '\v', 'LIMIT', 0, most or -1)
  local start = string.sub(under, 1, 1) == 't' and 2 or #under + 2
  for i = 1, #ids do ids[i] = string.sub(ids[i], start) end
  return ids
end

-- Expires and abandons what is due, as far as the budget goes. Call it before any other change.
function Items.sweep()
  if now < sum.due then return end
  local count = 0
  for _, id in ipairs(call('ZRANGEBYSCORE', DUE, '-inf', now, 'LIMIT', 0, 200)) do
    if Budget.is_spent() then break end
    Items.get(id)
    changed[id], swept[id], count = true, true, count + 1
  end
  sum.due = tonumber(call('ZRANGE', DUE, count, count, 'WITHSCORES')[2]) or math.huge
end

-- Deletes items until `bytes` are left or the budget is spent. Those that would stay longest go first.
function Items.evict(bytes)
  for _, id in ipairs(call('ZRANGE', DUE, 0, 499, 'REV')) do
    if sum.bytes <= bytes or Budget.is_spent() then break end
    Items.delete(id)
  end
end

local function add(list, first, second)
  list[#list + 1] = first
  list[#list + 1] = second
end

-- Adds to `writes` what turns the item that Redis has into the new one.
local function plan_writes(writes, id, before, item)
  if before and (not item or item.data) then
    add(writes.unset, 'i' .. id, 'd' .. id)
    for number = 0, before.chunks - 1 do add(writes.unset, string.format('%d ', number) .. id) end
  end
  if before and before.author and not (item and item.author == before.author) then
    add(writes.unlisted, 'a' .. before.author .. '\n' .. id)
  end
  if not item then
    add(writes.unlisted, 't' .. id)
    return add(writes.unscheduled, id)
  end
  for number, chunk in pairs(item.fresh or {}) do
    if number < item.chunks then add(writes.set, string.format('%d ', number) .. id, chunk) end
  end
  add(writes.set, 'i' .. id,
    cmsgpack.pack(item.size, item.ms, item.changed, item.author, item.status, item.chunks, item.tail))
  if item.data then add(writes.set, 'd' .. id, item.data) end
  if not before then add(writes.listed, '0', 't' .. id) end
  if item.author and not (before and before.author == item.author) then
    add(writes.listed, '0', 'a' .. item.author .. '\n' .. id)
  end
  local due = due_of(item)
  -- An append only puts the time off, which the sweep finds out.
  if item.data or swept[id] or before.status ~= item.status or due < due_of(before) then
    add(writes.scheduled, string.format('%d', due), id)
    sum.due = math.min(sum.due, due)
  end
  writes.lasts = math.max(writes.lasts, item.changed + item.ms)
end

-- The ms until something may be due, or false if there are no items.
function Items.wait()
  return sum.due < math.huge and math.max(sum.due - now, 0)
end

-- Writes what has been `put`, and tells the nodes. It ends the script's work on items.
function Items.save()
  local writes = {set = {}, unset = {}, listed = {}, unlisted = {}, scheduled = {}, unscheduled = {}, lasts = 0}
  for id in pairs(changed) do plan_writes(writes, id, stored[id], current[id]) end
  for _, name in ipairs(told_teams) do
    local totals = teams[name]
    if totals.count > 0 then
      add(writes.set, 't' .. name, cmsgpack.pack(totals.count, totals.bytes))
    else
      add(writes.unset, 't' .. name)
    end
  end
  -- A key that is emptied loses its expiry.
  local renews = writes.lasts > sum.lasts or #writes.unset > 0
  call_sliced('HDEL', HASH, writes.unset)
  call_sliced('HSET', HASH, writes.set)
  call_sliced('ZREM', INDEX, writes.unlisted)
  call_sliced('ZADD', INDEX, writes.listed)
  call_sliced('ZREM', DUE, writes.unscheduled)
  call_sliced('ZADD', DUE, writes.scheduled)
  if sum.bytes > 0 then
    if writes.lasts > sum.lasts then sum.lasts = writes.lasts + SLACK / 2 end
    for _, name in ipairs(renews and {HASH, INDEX, DUE} or {}) do call('PEXPIREAT', name, sum.lasts + SLACK / 2) end
    call('HSET', Tenant.KEY, 'items', cmsgpack.pack(sum.bytes, sum.due, sum.lasts, sum.unchecked, sum.reset))
  elseif packed then
    call('HDEL', Tenant.KEY, 'items')
    begin_empty()
  end
  for i, name in ipairs(told_teams) do told_teams[i] = {name, '[' .. table.concat(told[name], ',') .. ']'} end
  if #told_teams > 0 then Tenant.emit('items', args.server, Items.wait(), told_teams) end
end

return Items
