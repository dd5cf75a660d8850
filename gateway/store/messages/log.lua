-- The log of durable messages. An entry is one `logged` event, with the id "<its last seq>-<time in ms>".
-- An append only spends the log's credit. When that or its time runs out, log_trimming.lua holds it to its bounds.
-- A stream's entry cannot change, so one that a withdrawal has rewritten moves to the sorted set REWRITTEN, under its
-- last seq. The tenant's `rewritten` is the highest of those.
local Tenant = include('tenant')
local Log = {KEY = key('log'), CREDIT_PER_MESSAGE = 1024} -- beside its bytes; more than an entry adds to a message
Log.REWRITTEN = key('log', 'rewritten')
local LARGE_SEND = 512 -- bytes; see log_shares.lua

function Log.retention()
  return {
    ms = tonumber(Tenant.record.keep_ms) or 3600000,
    messages = tonumber(Tenant.record.keep_messages) or 100000,
    bytes = tonumber(Tenant.record.keep_bytes) or 64 * 1024 * 1024,
  }
end

-- The log's position, as {epoch, seq, tag}. A new tenant is created, so that it will hold. An erased one is not brought
-- back by a read: it gives a position that was never issued.
function Log.head()
  local is_erased = not Tenant.record and include('tenants/revocations').mark_of_erasing() > 0
  if is_erased then return {'00000000', 0, '00000000'} end
  Tenant.create()
  return {Tenant.record.epoch, Tenant.number('seq'), Tenant.record.tag}
end

local function add_rewritten(entries, from, to, count)
  if not exists(Log.KEY) then return call('UNLINK', Log.REWRITTEN) end -- the stream was evicted
  to = entries[tonumber(count)] and entries[#entries].last or to == '+' and '+inf' or to
  local found = call('ZRANGE', Log.REWRITTEN, from, to, 'BYSCORE', 'LIMIT', 0, count)
  for _, packed in ipairs(found) do
    local last, at, event = cmsgpack.unpack(packed)
    entries[#entries + 1] = {last = last, at = at, event = event}
  end
  if #found > 0 then table.sort(entries, function(one, other) return one.last < other.last end) end
  for i = #entries, count + 1, -1 do entries[i] = nil end
end

-- Up to `count` entries whose last seq is from `from` to `to`, each as {last, at, event}. All reading goes through it.
function Log.entries(from, to, count)
  local entries = call('XRANGE', Log.KEY, from, to, 'COUNT', count)
  for i, entry in ipairs(entries) do
    local last, at = string.match(entry[1], '(%d+)-(%d+)')
    local fields, place = entry[2], 1
    while fields[place] and fields[place] ~= 'event' do place = place + 2 end
    entries[i] = {last = tonumber(last), at = tonumber(at), event = fields[place + 1] or ''}
  end
  if tonumber(from) <= Tenant.number('rewritten') then add_rewritten(entries, from, to, count) end
  return entries
end

-- Gives one of `Log.entries` another event. The caller saves the head.
function Log.rewrite(entry, event)
  local last, record = string.format('%d', entry.last), Tenant.record
  call('XDEL', Log.KEY, string.format('%d-%d', entry.last, entry.at))
  call('ZREMRANGEBYSCORE', Log.REWRITTEN, last, last)
  call('ZADD', Log.REWRITTEN, last, cmsgpack.pack(entry.last, entry.at, event))
  call('PEXPIREAT', Log.REWRITTEN, math.max(record.log_due, now) + Log.retention().ms)
  record.log_bytes = record.log_bytes + #event - #entry.event
  if entry.last > Tenant.number('rewritten') then Tenant.save({rewritten = entry.last}) end
end

-- `senders` names the user who sent each message, or is '' if a backend sent them all. `authors` has the author of
-- each or false, and may be nil. The caller saves the head.
function Log.append(senders, bodies, tag, authors)
  local record, count, size = Tenant.record, #bodies, 0
  for i = 1, count do size = size + #bodies[i] end
  record.log_credit = record.log_credit - size - count * Log.CREDIT_PER_MESSAGE
  local is_due = record.log_credit < 0 or now >= record.log_due
  local checkpoint = is_due and include('messages/log_trimming').is_checkpoint(count, size)
  local last_event = cmsgpack.unpack(record.events) or 0 -- tells a trace which changes of presence came later
  local event = cmsgpack.pack({
    'logged', record.epoch, record.seq + 1, record.tag, tag, checkpoint, senders, bodies, authors or false, last_event,
  })
  local id = string.format('%d-%d', record.seq + count, now)
  if not call('XADD', Log.KEY, 'NOMKSTREAM', id, 'event', event) then
    call('XADD', Log.KEY, id, 'event', event)
    call('UNLINK', Log.REWRITTEN)
    Tenant.save({log_floor = record.seq, oldest_at = 0})
    record.log_bytes, is_due = 0, true
  end
  record.seq, record.tag = record.seq + count, tag
  record.written, record.log_bytes = record.written + size, record.log_bytes + #event
  if call('SPUBLISH', key('private'), event) == 0 then include('access/history').tell_witnesses() end
  for i = 1, size > LARGE_SEND and #senders or 0 do
    if #bodies[i] > LARGE_SEND and senders[i] ~= '' then
      include('messages/log_shares').add(senders[i], record.seq - count + i, #bodies[i])
    end
  end
  if is_due then include('messages/log_trimming').trim() end
end

return Log
