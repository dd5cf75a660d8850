-- Logs and events give way before access data has to.
local Memory = {}

function Memory.crosses(from, added, step)
  return math.floor((from + added) / step) > math.floor(from / step)
end

-- Asks Redis only once for every 64 KiB written.
function Memory.is_short(written, added)
  local info = Memory.crosses(written, added, 65536) and redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return false end
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  return limit > 0 and tonumber(string.match(info, 'used_memory:(%d+)')) > 0.8 * limit
end

return Memory
