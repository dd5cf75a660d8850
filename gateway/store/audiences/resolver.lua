-- The step that turns a team or a segment into an audience. A script that uses it ends by deleting SCRATCH.
local Bits = include('bits')
local Budget = include('budget')
local Indexes = include('indexes')
local Resolver = {}

local CHUNK = 16384
Resolver.SCRATCH = key('scratch')

-- The indexes under the key `readers` that are in the bitmap `among`, if one is given, as `decode_indexes` reads them:
-- {listed indexes, first index of a chunk, the chunk of bitmap, first index, chunk, ...}.
function Resolver.intersect(readers, among)
  if Indexes.is_sparse(readers) then
    local listed = call('SMEMBERS', readers)
    return {among and Bits.where(listed, Bits.read(among, listed), 1) or listed}
  end
  if among then
    call('BITOP', 'AND', Resolver.SCRATCH, readers, among)
    readers = Resolver.SCRATCH
  end
  Budget.spend(10 + call('STRLEN', readers) / 500)
  local found, index = {{}}, call('BITPOS', readers, 1)
  while index >= 0 do
    local byte = math.floor(index / 8)
    found[#found + 1] = byte * 8
    found[#found + 1] = call('GETRANGE', readers, byte, byte + CHUNK - 1)
    index = call('BITPOS', readers, 1, byte + CHUNK)
  end
  return found
end

return Resolver
