-- How many sockets of users each attachment has. Their time is reckoned here, so an idle tenant needs no writes.
-- KEY maps an attachment to its count, since when it has had it, and what that day's usage still lacks from before:
-- the ms that its sockets were open, and the most sockets that it has seen the tenant have.
local Sockets = {KEY = key('attachment-sockets'), total = 0}

local DAY_MS = 86400000
local entries, stored = {}, call('HGETALL', Sockets.KEY)
for i = 1, #stored, 2 do
  local count, since, ms, peak = cmsgpack.unpack(stored[i + 1])
  entries[stored[i]], Sockets.total = {count = count, since = since, ms = ms, peak = peak}, Sockets.total + count
end

-- The first attachment to be settled after that time finds all the counts unchanged.
local function total_at(time)
  local total = 0
  for _, entry in pairs(entries) do total = total + (entry.since < time and entry.count or 0) end
  return total
end

local function spread(entry, till, add)
  local Days, first = include('activity/days'), math.floor(entry.since / DAY_MS)
  till = math.max(till, entry.since)
  for day = math.max(first, Days.today - Days.KEPT + 1), math.floor(till / DAY_MS) do
    local ms = entry.count * (math.min(till, (day + 1) * DAY_MS) - math.max(entry.since, day * DAY_MS))
    if day == first then add(day, ms + entry.ms, entry.peak) else add(day, ms, total_at(day * DAY_MS)) end
  end
end

local function add_to_usage(day, ms, peak)
  include('quotas/usage').add(day, {socket_ms = ms}, peak)
end

function Sockets.of(attachment)
  return entries[attachment] and entries[attachment].count or 0
end

function Sockets.set(attachment, count)
  local entry, ms, peak = entries[attachment], 0, 0
  if count == Sockets.of(attachment) then return end
  if entry and math.floor(entry.since / DAY_MS) < math.floor(now / DAY_MS) then
    spread(entry, now, add_to_usage)
  elseif entry then
    ms, peak = entry.ms + entry.count * math.max(now - entry.since, 0), entry.peak
  end
  call('HSET', Sockets.KEY, attachment,
    cmsgpack.pack(count, now, ms, math.max(peak, Sockets.total - Sockets.of(attachment) + count)))
end

-- The attachment's sockets stop counting, as of the time `till`.
function Sockets.remove(attachment, till)
  if not entries[attachment] then return end
  spread(entries[attachment], till, add_to_usage)
  Sockets.total, entries[attachment] = Sockets.total - entries[attachment].count, nil
  call('HDEL', Sockets.KEY, attachment)
end

function Sockets.attachments()
  return list_of(entries)
end

-- Calls `add(day, ms, peak)` with what the days' usage still lacks.
function Sockets.report_unsettled(add)
  for _, entry in pairs(entries) do spread(entry, now, add) end
end

return Sockets
