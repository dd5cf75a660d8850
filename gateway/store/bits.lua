-- Reading and writing a bitmap at user indexes. For a lone index, GETBIT and SETBIT take half as long as BITFIELD.
local Budget = include('budget')
local Bits = {}

-- Returns what each bit was before.
function Bits.write(name, indexes, value)
  Budget.spend(#indexes + 3)
  if #indexes == 1 then return {call('SETBIT', name, string.format('%d', indexes[1]), value)} end
  local operations, size = {}, 0
  for _, index in ipairs(indexes) do
    operations[size + 1], operations[size + 2], operations[size + 3], operations[size + 4] = 'SET', 'u1', index, value
    size = size + 4
  end
  return call_sliced('BITFIELD', name, operations)
end

-- 1 or 0 for each index.
function Bits.read(name, indexes)
  Budget.spend(#indexes + 3)
  if #indexes == 1 then return {call('GETBIT', name, string.format('%d', indexes[1]))} end
  local operations, size = {}, 0
  for _, index in ipairs(indexes) do
    operations[size + 1], operations[size + 2], operations[size + 3] = 'GET', 'u1', index
    size = size + 3
  end
  return call_sliced('BITFIELD_RO', name, operations)
end

-- The items whose bit has the given value.
function Bits.where(items, bits, value)
  local chosen = {}
  for i = 1, #items do
    if bits[i] == value then chosen[#chosen + 1] = items[i] end
  end
  return chosen
end

return Bits
