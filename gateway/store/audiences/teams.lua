-- The teams after args.after that start with args.prefix, with their counts, as `TeamPage`.
-- Up to args.limit, and as far as its budget goes.
local Budget = include('budget')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Online = include('audiences/online_readers')
local Tenant = include('tenant')

local function next_match(after)
  local team = Graph.next_team(after)
  return team and string.sub(team, 1, #args.prefix) == args.prefix and team or nil
end

local is_first = args.after == '' and args.prefix ~= '' and Graph.is_granted(args.prefix)
local teams = {}
local team = is_first and args.prefix or Tenant.record and next_match(args.after == '' and args.prefix or args.after)
while team and #teams < args.limit and not Budget.is_spent() do
  teams[#teams + 1] = {
    team = team, users = Indexes.count(key('teams', team)), online = Indexes.count(Online.readers(team)),
  }
  Budget.spend(20)
  team = next_match(team)
end
call('DEL', Online.SCRATCH)
return reply({teams = teams, next = team and teams[#teams].team})
