-- args.user as `_Part`, or nil if unknown. Reads the teams of their groups from the args.from-th on, within budget.
-- args.most  how many teams to read of each group
local Budget = include('budget')
local Graph = include('access/graph')
local Presence = include('presence/presence')

local user = Graph.find_user(args.user)
if not user then return reply(nil) end

local part = {nodes = 0, groups = {}, teams = {}}
if args.from == 1 then
  part.groups, part.nodes = user.groups, #Presence.nodes_of(user.index)
end
local grantees = Graph.grantees(user)
Budget.renew()
for position = args.from, #grantees do
  if Budget.is_spent() then
    part.next = position
    break
  end
  local teams = Graph.edges_from(Graph.READS, grantees[position], args.most)
  local writable = set_of(
    teams[1] and Graph.edges_from(Graph.WRITES, grantees[position], nil, nil, teams[#teams]) or {})
  for _, team in ipairs(teams) do part.teams[#part.teams + 1] = {team, writable[team] ~= nil} end
end
return reply(part)
