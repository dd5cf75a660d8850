-- A user's bucket is a small number, its code, with 0 for unassigned. Bit n of every user's code is kept in one
-- bitmap, plane n. So up to three buckets take two bits a user, and a further bucket moves nothing.
-- The hash `experiments` holds for each {bucket names, users in each}, both by code.
local Bits = include('bits')
local Epochs = include('epochs')
local Growth = include('segments/growth')
local Tenant = include('tenant')
local Buckets = {}

Buckets.MOST_BUCKETS = 63

function Buckets.load_experiment(name)
  local record = Tenant.record and call('HGET', Epochs.key('experiments'), name)
  record = record and cmsgpack.unpack(record) or {{}, {}}
  return {name = name, buckets = record[1], counts = record[2]}
end

function Buckets.code_of(experiment, bucket)
  for code, other in ipairs(experiment.buckets) do
    if other == bucket then return code end
  end
end

-- The key of each plane, the lowest bit first.
function Buckets.planes_of(experiment)
  local planes = {}
  while 2 ^ #planes <= #experiment.buckets do
    planes[#planes + 1] = Epochs.key('buckets', #planes .. ':' .. experiment.name)
  end
  return planes
end

function Buckets.bit_of(code, plane)
  return bit.band(bit.rshift(code, plane - 1), 1)
end

function Buckets.read_codes(experiment, indexes)
  local codes = {}
  for i = 1, #indexes do codes[i] = 0 end
  for plane, name in ipairs(Buckets.planes_of(experiment)) do
    for i, value in ipairs(Bits.read(name, indexes)) do codes[i] = codes[i] + value * 2 ^ (plane - 1) end
  end
  return codes
end

-- Moves each index from its code in `old` to that in `new`.
function Buckets.write_codes(experiment, indexes, old, new)
  local moved, counts = {}, experiment.counts
  for i, index in ipairs(indexes) do
    if old[i] ~= new[i] then
      moved[#moved + 1] = index
      if old[i] > 0 then counts[old[i]] = counts[old[i]] - 1 end
      if new[i] > 0 then counts[new[i]] = counts[new[i]] + 1 end
    end
  end
  if #moved == 0 then return end
  for plane, name in ipairs(Buckets.planes_of(experiment)) do
    local steps = {}
    for i = 1, #indexes do steps[i] = Buckets.bit_of(new[i], plane) - Buckets.bit_of(old[i], plane) end
    local raised = Bits.where(indexes, steps, 1)
    Growth.make_room(name, raised)
    Bits.write(name, raised, '1')
    Bits.write(name, Bits.where(indexes, steps, -1), '0')
  end
  call('HSET', Epochs.key('experiments'), experiment.name, cmsgpack.pack({experiment.buckets, counts}))
  Tenant.emit('segment', experiment.name, experiment.buckets, moved)
end

return Buckets
