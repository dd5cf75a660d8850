-- Holds the log to its retention, about once in a hundred messages. It keeps these fields of the tenant's record:
--   log_floor               the last seq that is no longer in the log
--   oldest_seq, oldest_at   the id of the oldest entry, so that a log within its bounds need not be read
--   memory_checked          `written` at the last look at Redis's memory
local Budget = include('budget')
local Log = include('messages/log')
local Memory = include('messages/memory')
local Tenant = include('tenant')
local Trimming = {}

local record, MOST_CREDIT = Tenant.record, 128 * 1024

-- How much may be added to `position` before it reaches the next quarter of `bound`.
local function room_in_quarter(position, bound)
  return bound / 4 - position % (bound / 4)
end

-- Whether these messages move the log so far that quiet sockets need a newer cursor.
function Trimming.is_checkpoint(count, size)
  local keep = Log.retention()
  return count >= room_in_quarter(record.seq, keep.messages) or size >= room_in_quarter(record.written, keep.bytes)
end

-- Returns whether it has dropped all that it should.
local function drop_oldest(keep, most_bytes)
  local function is_over(last, at)
    return record.log_bytes > most_bytes or at <= now - keep.ms or last <= record.seq - keep.messages
  end
  if record.log_bytes > most_bytes and not include('messages/log_shares').shed(most_bytes) then return false end
  local last, at, count = Tenant.number('oldest_seq'), Tenant.number('oldest_at'), 1
  if not is_over(last, at) then return true end
  local floor, is_done = Tenant.number('log_floor'), false
  while not is_done and not Budget.is_spent() do
    local entries = Log.entries(string.format('%d', floor + 1), '+', string.format('%d', count))
    if #entries == 0 then record.log_bytes, last, at, is_done = 0, 0, 0, true end
    for _, entry in ipairs(entries) do
      last, at = entry.last, entry.at
      Budget.spend(3 + #entry.event / 500)
      is_done = not is_over(last, at)
      if is_done then break end
      floor, record.log_bytes = last, record.log_bytes - #entry.event
    end
    count = math.min(2 * count, 8)
  end
  call('XTRIM', Log.KEY, 'MINID', floor + 1)
  if record.rewritten then call('ZREMRANGEBYSCORE', Log.REWRITTEN, 0, floor) end
  Tenant.save({log_floor = floor, oldest_seq = last, oldest_at = at})
  return is_done
end

-- Trims a slice, and renews the log's credit and expiry. Returns whether the log is within its bounds now.
function Trimming.trim()
  local keep = Log.retention()
  local most_bytes = keep.bytes - math.floor(keep.bytes / 1000) -- leaves a full log some credit
  if record.written - Tenant.number('memory_checked') >= Memory.STEP then
    Tenant.save({memory_checked = record.written})
    if Memory.is_short() then most_bytes = math.min(most_bytes, record.log_bytes / 2) end
  end
  local is_done, interval = drop_oldest(keep, most_bytes), math.ceil(keep.ms / 16)
  record.log_due = now + interval
  record.log_credit = is_done and math.floor(math.min(
    MOST_CREDIT,
    keep.bytes - record.log_bytes,
    room_in_quarter(record.written, keep.bytes),
    room_in_quarter(record.seq, keep.messages) * Log.CREDIT_PER_MESSAGE)) or 0
  call('PEXPIRE', Log.KEY, keep.ms + interval)
  if record.rewritten then call('PEXPIRE', Log.REWRITTEN, keep.ms + interval) end
  return is_done
end

return Trimming
