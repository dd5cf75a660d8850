-- A team's readers who are online. A script that uses it ends by deleting SCRATCH.
local Bits = include('bits')
local Indexes = include('indexes')
local Online = {}

Online.SCRATCH = key('scratch')

function Online.readers(team)
  local readers, online = key('teams', team), key('online-users')
  call('DEL', Online.SCRATCH)
  if Indexes.is_sparse(readers) then
    local listed = call('SMEMBERS', readers)
    call_sliced('SADD', Online.SCRATCH, Bits.where(listed, Bits.read(online, listed), 1))
  else
    Indexes.combine('AND', Online.SCRATCH, readers, online)
  end
  return Online.SCRATCH
end

return Online
