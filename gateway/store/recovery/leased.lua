-- Whether any witness of the shard holds a lease.
local Witnesses = include('recovery/witnesses')

for _, entry in pairs((Witnesses.load())) do
  if Witnesses.holds(entry, Witnesses.LEASE_MS) then return reply(true) end
end
return reply(false)
