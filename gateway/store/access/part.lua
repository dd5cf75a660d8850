-- Lists what names some users, groups or teams, as far as the budget goes.
-- args.lists  each {its kind, whose it is};  args.after  how far the first has got, if it was begun
-- Returns {lists finished, {user, group} each, {group, team, write} each, {team, user, write} each,
-- `after` for the next}.
local Budget = include('budget')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Tenant = include('tenant')
local PAGE = 500
local members, grants, direct = {}, {}, {}

local function add_grant(group, team)
  local write, user = Graph.has_edge(Graph.WRITES, group, team), Graph.owner_of(group)
  if user then direct[#direct + 1] = {team, user, write} else grants[#grants + 1] = {group, team, write} end
end

-- Each lists one page, and returns where the next begins if there may be one.
local pages = {}

function pages.groups(id)
  local user = Graph.find_user(id)
  local groups = user and user.groups or {}
  for _, group in ipairs(groups) do members[#members + 1] = {id, group} end
  Budget.spend(#groups)
end

function pages.members(group, after)
  local indexes = Graph.has_members(group) and Indexes.list(key('members', group), (after or -1) + 1, PAGE) or {}
  for _, id in ipairs(Graph.ids_at(indexes)) do members[#members + 1] = {id, group} end
  Budget.spend(3 * #indexes)
  return indexes[PAGE]
end

function pages.teams(group, after)
  local teams = Graph.edges_from(Graph.READS, group, PAGE, after)
  for _, team in ipairs(teams) do add_grant(group, team) end
  return teams[PAGE]
end

function pages.direct_teams(id, after)
  return pages.teams(Graph.own_group(id), after)
end

function pages.grantees(team, after)
  local groups = Graph.edges_from(Graph.READ_BY, team, PAGE, after)
  for _, group in ipairs(groups) do add_grant(group, team) end
  return groups[PAGE]
end

function pages.granted_groups(team, after)
  return pages.grantees(team, after or Graph.AFTER_OWN_GROUPS)
end

local finished, after = Tenant.record and 0 or #args.lists, args.after
while finished < #args.lists and not Budget.is_spent() do
  local kind, subject = unpack(args.lists[finished + 1])
  after = pages[kind](subject, after)
  if not after then finished = finished + 1 end
end
return reply({finished, members, grants, direct, after})
