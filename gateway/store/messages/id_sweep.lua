-- Goes round the hash of ids.lua, two entries for each new one, and removes the places that nothing holds any more.
-- So about a quarter of its entries are such. Its field '' holds the cursor, and keeps the key with its expiry.
local Events = include('events/events')
local Ids = include('messages/ids')
local Log = include('messages/log')
local Tenant = include('tenant')
local Sweep = {}

local record, CREDIT, INTERVAL_MS, MOST_ENTRIES = Tenant.record, 100, 240000, 2000

-- A stream is trimmed only by writes, so one that falls quiet can hold a message for over twice its retention.
function Sweep.set_expiry()
  local held = math.ceil(2.25 * math.max(Log.retention().ms, Events.retention().ms))
  call('PEXPIRE', Ids.KEY, math.max(Ids.WINDOW_MS, held) + INTERVAL_MS)
end

local function is_in_events(place)
  local Ledger = include('events/ledger')
  if place[4] > 0 then return Ledger.holds(place[2] > 0 and 'send' or 'live', place[1], place[4]) end
  if #place > 5 and Ledger.holds('missed', Ledger.parse_id(place[#place])) then return true end
  return place[5] ~= nil and exists(key('missed-jobs', place[5]))
end

-- A client's live-only id does not spill: one user may send 54,000 of them in 15 minutes.
local function spill(digest, place)
  local at, seq, tag, event = unpack(place)
  if at <= now - Ids.WINDOW_MS or seq == 0 and event > 0 then return end
  local cursor = seq > 0 and cmsgpack.pack({record.epoch, seq, tag}) or ''
  call('SET', key('message-id', digest), cursor, 'PXAT', string.format('%d', at + Ids.WINDOW_MS))
  record.ids_spilled = math.max(record.ids_spilled, at + Ids.WINDOW_MS)
end

-- Adds the digest to `gone` if none of its places is held.
local function sweep_entry(digest, packed, floor, gone)
  local newest, older = cmsgpack.unpack(packed)
  local is_held = newest[2] > floor or is_in_events(newest)
  if not older then
    if is_held then return end
    gone[#gone + 1] = digest
    return spill(digest, newest)
  end
  local kept = {newest}
  for _, place in ipairs({select(2, cmsgpack.unpack(packed))}) do
    if place[2] > floor or is_in_events(place) then kept[#kept + 1] = place end
  end
  call('HSET', Ids.KEY, digest, cmsgpack.pack(unpack(kept)))
end

function Sweep.sweep()
  local floor = exists(Log.KEY) and Tenant.number('log_floor') or record.seq
  local cursor, left, gone = call('HGET', Ids.KEY, '') or '0', 2 * (CREDIT - record.ids_credit), {}
  if record.ids_credit >= 0 then left = math.max(left, CREDIT) end -- a tenant that has gone quiet catches up
  left = math.min(left, MOST_ENTRIES)
  repeat
    local page = call('HSCAN', Ids.KEY, cursor, 'COUNT', left)
    local fields = page[2]
    for i = 1, #fields, 2 do
      if fields[i] ~= '' then sweep_entry(fields[i], fields[i + 1], floor, gone) end
    end
    cursor, left = page[1], left - math.max(#fields / 2, 10)
  until left <= 0 or cursor == '0'
  call('HSET', Ids.KEY, '', cursor)
  call_sliced('HDEL', Ids.KEY, gone)
  record.ids_credit, record.ids_due = CREDIT, now + INTERVAL_MS
  Sweep.set_expiry()
end

return Sweep
