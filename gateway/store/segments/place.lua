-- The position of args.user as `Place`, or nil.
local Graph = include('access/graph')
local Places = include('segments/places')

local user = Graph.find_user(args.user)
local position = user and call('GEOPOS', Places.fresh(Places.run_of(user.index)), user.index)[1]
if not position then return reply(nil) end
local _, expiry = Places.keys(Places.run_of(user.index))
local expires = call('ZSCORE', expiry, user.index) / 1000
return reply({longitude = tonumber(position[1]), latitude = tonumber(position[2]), expires = expires})
