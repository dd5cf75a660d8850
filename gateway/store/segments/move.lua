-- Puts args.user at args.longitude, args.latitude for args.ms, or without those forgets their position.
local Graph = include('access/graph')
local Once = include('once')
local Places = include('segments/places')
local Tenant = include('tenant')

return Once.run(function()
  if args.ms then Tenant.create() end
  local user = args.ms and Graph.find_or_create_user(args.user) or Graph.find_user(args.user)
  if not user then return true end
  local run = Places.run_of(user.index)
  local places, expiry = Places.keys(run)
  Places.fresh(run)
  if args.ms then
    call('GEOADD', places, args.longitude, args.latitude, user.index)
    call('ZADD', expiry, now + args.ms, user.index)
  else
    Places.remove(run, {user.index})
  end
  local latest = call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2]
  for _, name in ipairs(latest and {places, expiry} or {}) do call('PEXPIREAT', name, latest) end
  return true
end)
