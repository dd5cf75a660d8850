-- A flag is a set of indexes. The hash `flags` names those that anyone has, with how many do.
-- A script that changes one ends with `Deltas.announce_segments`.
local Bits = include('bits')
local Epochs = include('epochs')
local Growth = include('segments/growth')
local Indexes = include('indexes')
local Flags = {}

function Flags.key(flag)
  return Epochs.key('flag', flag)
end

function Flags.drop(flag)
  include('access/deltas').add('left', 'flag:' .. flag, Indexes.snapshot(Flags.key(flag)))
  call('HDEL', Epochs.key('flags'), flag)
  call('UNLINK', Flags.key(flag))
end

function Flags.change(flag, indexes, on)
  local name = Flags.key(flag)
  local changed = Bits.where(indexes, Indexes.read(name, indexes), on and 0 or 1)
  if #changed == 0 then return end
  if on then
    local was_sparse = Indexes.is_sparse(name)
    if not was_sparse then Growth.make_room(name, changed) end
    Indexes.add(name, changed)
    if was_sparse and not Indexes.is_sparse(name) then Growth.tighten(name) end
  else
    Indexes.remove(name, changed)
  end
  include('access/deltas').add(on and 'entered' or 'left', 'flag:' .. flag, changed)
  if call('HINCRBY', Epochs.key('flags'), flag, on and #changed or -#changed) <= 0 then Flags.drop(flag) end
end

return Flags
