-- What a user may read and write at this moment: the one derivation of users -> groups -> teams.
-- The graph says so, except while a change is unfinished. Then a user's access changes with their bit in the team.
local Graph = include('access/graph')
local Tenant = include('tenant')
local Unfinished = include('access/unfinished')
local Rights = {}

local unfinished = Unfinished.any() and {revokes = Unfinished.revokes(), memberships = Unfinished.memberships()}

-- The groups whose bits may lag behind the graph for this user: those that they are joining or leaving, as a set,
-- and a list of {kind of edge, group} for these and for their groups that are being revoked.
function Rights.unfinished_routes(user)
  if not user.unfinished then
    local moving, routes = {}, {}
    for _, change in ipairs(unfinished.memberships) do
      change.users = change.users or set_of(change.indexes)
      if change.users[user.index] then
        moving[change.group] = true
        table.insert(routes, {Graph.READS, change.group, after = change.after})
      end
    end
    for _, revoke in ipairs(unfinished.revokes) do
      local group = revoke[1]
      if moving[group] or Graph.is_member(user, group) then table.insert(routes, {Graph.REVOKING, group}) end
    end
    user.unfinished = {moving, routes}
  end
  return unpack(user.unfinished)
end

-- Whether the team's key has the user.
function Rights.is_reader(user, team)
  return Graph.is_granted(team) and include('indexes').read(key('teams', team), {user.index})[1] == 1
end

-- A group through which the user READS or WRITES the team, or nil. Trying `hint` first can save a long search.
function Rights.route(user, kind, team, hint)
  if not unfinished then return Graph.route(user, kind, team, hint) end
  if not Rights.is_reader(user, team) then return nil end
  if kind == Graph.READS then return '' end -- the bit is enough, whichever group set it
  local _, routes = Rights.unfinished_routes(user)
  for _, route in ipairs(routes) do
    local group = route[2]
    -- A change of members goes through the group's teams in byte order, which Lua's own comparison may not follow.
    local is_pending = not route.after or call('ZLEXCOUNT', Tenant.GRANTS,
      '(' .. Graph.edge(kind, group, route.after), '[' .. Graph.edge(kind, group, team)) > 0
    if is_pending and Graph.has_edge(kind, group, team) then return group end
  end
  return Graph.route(user, kind, team, hint)
end

return Rights
