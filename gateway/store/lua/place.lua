-- The position of args.user. args.op is 'get', 'clear', or 'set' to args.longitude, args.latitude for args.ms.
-- Returns for 'get' {longitude, latitude, expiry in seconds since 1970}, and otherwise or without one, false.
--include graph
--include places
if args.op == 'set' then create_tenant() end
local user = args.op == 'set' and find_or_create_user(args.user) or find_user(args.user)
if not user then return reply(false) end
local run = run_of(user.index)
local places, expiry = place_keys(run)
fresh_places(run)

if args.op == 'set' then
  call('GEOADD', places, args.longitude, args.latitude, user.index)
  call('ZADD', expiry, now + args.ms, user.index)
  local latest = call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2]
  for _, name in ipairs({places, expiry}) do call('PEXPIREAT', name, latest) end
elseif args.op == 'clear' then
  remove_places(run, {user.index})
else
  local position = call('GEOPOS', places, user.index)[1]
  if position then
    return reply({tonumber(position[1]), tonumber(position[2]), call('ZSCORE', expiry, user.index) / 1000})
  end
end
return reply(false)
