-- A hash for each day, of what the tenant used. It holds no user indexes, so it needs no epoch.
local Days = include('activity/days')
local Usage = {}

function Usage.key(day)
  return key('usage', day)
end

function Usage.add(day, amounts, peak_sockets)
  local name = Usage.key(day)
  for field, amount in pairs(amounts) do
    if amount > 0 then call('HINCRBY', name, field, string.format('%d', amount)) end
  end
  if peak_sockets and peak_sockets > tonumber(call('HGET', name, 'peak_sockets') or 0) then
    call('HSET', name, 'peak_sockets', peak_sockets)
  end
  Days.expire_with(day, name)
end

-- Each node numbers the raw messages that it hears from the latest attachment's marker on, so all give a message the
-- same number. Returns how many of those after `from` and up to `to` no node has reported yet.
function Usage.unreported(attachment, from, to)
  local name = key('usage', 'raw:' .. attachment)
  local reported = math.max(tonumber(call('GET', name)) or 0, from)
  call('SET', name, string.format('%d', math.max(reported, to)), 'EX', 900) -- longer than a node repeats a report
  return math.max(to - reported, 0)
end

return Usage
