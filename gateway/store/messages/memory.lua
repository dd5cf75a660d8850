-- Logs and events give way before access data has to.
local Memory = {}

-- The bytes that a stream may grow by between two looks.
Memory.STEP = 64 * 1024

function Memory.is_short()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return false end
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  return limit > 0 and tonumber(string.match(info, 'used_memory:(%d+)')) > 0.8 * limit
end

return Memory
