-- Sets args.flag for args.users, or clears it unless args.on. Returns for how many of them its budget sufficed.
local Flags = include('segments/flags')
local Once = include('once')
local Tenant = include('tenant')
local Users = include('segments/users')

return Once.run(function()
  local indexes, _, done = Users.index(args.on)
  if not Tenant.record then return done end
  Flags.change(args.flag, indexes, args.on)
  include('access/deltas').announce_segments()
  return done
end)
