-- How many users can read args.team.
local Graph = include('access/graph')
local Indexes = include('indexes')

return reply(Graph.is_granted(args.team) and Indexes.count(key('teams', args.team)) or 0)
