-- Asks the nodes on which args.user is online to list their sockets, and returns those nodes.
-- args.query    names the hash that takes the answers
-- args.seconds  how long that is kept
local Graph = include('access/graph')
local Presence = include('presence/presence')
local Tenant = include('tenant')

local user = Graph.find_user(args.user)
local nodes = user and Presence.nodes_of(user.index) or {}
if #nodes > 0 then
  local answers = key('socket-query', args.query)
  call('HSET', answers, '', '') -- so that it exists before the first answer
  call('EXPIRE', answers, args.seconds)
  Tenant.emit('sockets', args.user, args.query, nodes)
end
return reply(nodes)
