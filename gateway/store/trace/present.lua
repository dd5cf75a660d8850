-- What a trace goes back from: the user with args.index and args.teams as they are now. Returns `Present`, or nil if
-- the tenant is no longer in args.epoch.
-- args.counted  for so many of the teams it also counts the readers, if the access log has all changes since args.seq
local AccessLog = include('access/access_log')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Rights = include('access/rights')
local Tenant = include('tenant')

if not Tenant.record or Tenant.record.epoch ~= args.epoch then return reply(nil) end
local reads, readers, counted = {}, {}, AccessLog.has_teams_since(args.seq) and args.counted or 0
for i, team in ipairs(args.teams) do
  if args.index and Rights.is_reader({index = args.index}, team) then reads[#reads + 1] = team end
  if i <= counted then readers[i] = Graph.is_granted(team) and Indexes.count(key('teams', team)) or 0 end
end
local newest, stream = call('XREVRANGE', AccessLog.KEY, '+', '-', 'COUNT', 1)[1], include('events/events').stream()
return reply({
  reads = reads, readers = readers,
  online = args.index ~= nil and call('GETBIT', key('online-users'), args.index) == 1,
  last_delta = newest and newest[1] or '0-0', last_event = {stream.at, stream.seq},
})
