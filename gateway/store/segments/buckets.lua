-- A user's bucket is a small number, its code, with 0 for unassigned. Bit n of every user's code is kept in one
-- bitmap, plane n. So up to three buckets take two bits a user, and a further bucket moves nothing.
-- The hash `experiments` holds for each {bucket names, users in each}, both by code.
-- A script that changes one ends with `Deltas.announce_segments`.
local Bits = include('bits')
local Epochs = include('epochs')
local Growth = include('segments/growth')
local Indexes = include('indexes')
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

local function bit_of(code, plane)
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

-- Stores the users who have this code as a bitmap under the key `target`.
function Buckets.collect(experiment, code, target)
  local planes, bits, others = Buckets.planes_of(experiment), {}, key('scratch', 'planes')
  for plane in ipairs(planes) do bits[plane] = bit_of(code, plane) end
  Indexes.combine('AND', target, unpack(Bits.where(planes, bits, 1)))
  include('budget').spend(#planes * Tenant.number('users') / 4000) -- `combine` counts only what it writes
  local unset = Bits.where(planes, bits, 0)
  if #unset == 0 then return end
  Indexes.combine('OR', others, target, unpack(unset))
  Indexes.combine('OR', target, unpack(unset))
  Indexes.combine('XOR', target, target, others)
  call('DEL', others)
end

local function add_delta(kind, experiment, code, who)
  include('access/deltas').add(kind, 'bucket:' .. experiment.name .. '=' .. experiment.buckets[code], who)
end

local function save(experiment)
  call('HSET', Epochs.key('experiments'), experiment.name, cmsgpack.pack({experiment.buckets, experiment.counts}))
end

-- Unassigns everyone who has this code.
function Buckets.empty(experiment, code)
  if experiment.counts[code] == 0 then return end
  local users = key('scratch')
  Buckets.collect(experiment, code, users)
  add_delta('left', experiment, code, Indexes.snapshot(users))
  for plane, name in ipairs(Buckets.planes_of(experiment)) do
    if bit_of(code, plane) == 1 then Indexes.combine('XOR', name, name, users) end
  end
  call('DEL', users)
  experiment.counts[code] = 0
  save(experiment)
end

-- Moves each index from its code in `old` to that in `new`.
function Buckets.write_codes(experiment, indexes, old, new)
  local left, entered, counts = {}, {}, experiment.counts
  local function move(index, code, by_code, step)
    if code == 0 then return end
    by_code[code], counts[code] = by_code[code] or {}, counts[code] + step
    table.insert(by_code[code], index)
  end
  for i, index in ipairs(indexes) do
    if old[i] ~= new[i] then
      move(index, old[i], left, -1)
      move(index, new[i], entered, 1)
    end
  end
  if not next(left) and not next(entered) then return end
  for code, who in pairs(left) do add_delta('left', experiment, code, who) end
  for code, who in pairs(entered) do add_delta('entered', experiment, code, who) end
  for plane, name in ipairs(Buckets.planes_of(experiment)) do
    local steps = {}
    for i = 1, #indexes do steps[i] = bit_of(new[i], plane) - bit_of(old[i], plane) end
    local raised = Bits.where(indexes, steps, 1)
    Growth.make_room(name, raised)
    Bits.write(name, raised, '1')
    Bits.write(name, Bits.where(indexes, steps, -1), '0')
  end
  save(experiment)
end

return Buckets
