-- Growing a bitmap without waste. Left to itself, Redis reserves up to twice the length of one that grows.
local Budget = include('budget')
local Growth = {}

-- Copies the bitmap into an allocation of its own length, which clears the key's expiry.
function Growth.tighten(name)
  Budget.spend(call('BITOP', 'OR', name, name) / 1000)
end

-- Makes room for these indexes in one tight allocation, with 3% to spare so that it is seldom repeated.
-- It may clear the key's expiry.
function Growth.make_room(name, indexes)
  local highest = 0
  for _, index in ipairs(indexes) do highest = math.max(highest, index) end
  local bytes = math.floor(highest / 8) + 1
  if bytes < 1024 or call('STRLEN', name) >= bytes then return end
  call('SETBIT', name, math.ceil(bytes * 1.03) * 8 - 1, 0)
  Growth.tighten(name)
end

return Growth
