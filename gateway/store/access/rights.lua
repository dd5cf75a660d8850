-- What a user may read and write at this moment: the one derivation of users -> groups -> teams.
-- The graph says so, except while a change is unfinished. Then a user's access changes with their bit in the team.
local Budget = include('budget')
local Graph = include('access/graph')
local Tenant = include('tenant')
local Unfinished = include('access/unfinished')
local Rights = {}

local TEAMS_PER_RUN, TEAMS_PER_CHECK, GROUPS_PER_BLOCK = 2000, 50, 25
local unfinished = Unfinished.any() and {revokes = Unfinished.revokes(), memberships = Unfinished.memberships()}

-- The groups whose bits may lag behind the graph for this user: those that they are joining or leaving, as a set,
-- and a list of {kind of edge, group} for these and for their groups that are being revoked.
local function unfinished_routes(user)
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
  local _, routes = unfinished_routes(user)
  for _, route in ipairs(routes) do
    local group = route[2]
    -- A change of members goes through the group's teams in byte order, which Lua's own comparison may not follow.
    local is_pending = not route.after or call('ZLEXCOUNT', Tenant.GRANTS,
      '(' .. Graph.edge(kind, group, route.after), '[' .. Graph.edge(kind, group, team)) > 0
    if is_pending and Graph.has_edge(kind, group, team) then return group end
  end
  return Graph.route(user, kind, team, hint)
end

-- A run is a range of one group's teams, read once for all the users of a script: {READS edges, WRITES edges},
-- each joined by newlines.
Rights.runs = {}
local known_runs = {}

-- Returns the run's number, and its last team if more may follow.
local function read_run(group, prefix, after)
  local name = group .. '\n' .. prefix .. '\n' .. after
  if not known_runs[name] then
    local reads = Graph.edges_with_prefix(Graph.READS, group, prefix, after, TEAMS_PER_RUN)
    local last = #reads == TEAMS_PER_RUN and Graph.end_of(reads[#reads]) or nil
    local writes = #reads > 0 and Graph.edges_with_prefix(Graph.WRITES, group, prefix, after, -1, last)
    if writes then table.insert(Rights.runs, {table.concat(reads, '\n'), table.concat(writes, '\n')}) end
    known_runs[name] = {writes and #Rights.runs, last}
  end
  return known_runs[name][1], known_runs[name][2]
end

-- The user's groups whose teams can be listed as they are, then the routes whose teams need a look at each bit.
local function sources_of(user)
  local groups = Graph.grantees(user)
  if not unfinished then return groups, {} end
  local moving, routes = unfinished_routes(user)
  local settled = {}
  for _, group in ipairs(groups) do
    if not moving[group] then settled[#settled + 1] = group end
  end
  return settled, routes
end

-- Tells whether the sources up to one are still those of the call before. The groups are hashed in blocks, because
-- joining megabytes is slow. `blocks` keeps their hashes for the next digest of the same groups.
local function digest(groups, routes, source, blocks)
  local names, count = {}, math.min(source, #groups)
  for first = 1, count, GROUPS_PER_BLOCK do
    local last = math.min(first + GROUPS_PER_BLOCK - 1, count)
    blocks[last] = blocks[last] or redis.sha1hex(table.concat(groups, '\n', first, last))
    names[#names + 1] = blocks[last]
  end
  for i = 1, math.min(source - #groups, #routes) do names[#names + 1] = table.concat(routes[i]) end
  return redis.sha1hex(table.concat(names, '\n'))
end

-- Lists the user's teams among filter.teams and under filter.prefixes, and perhaps others, as far as the budget goes.
-- Returns {numbers of runs, further teams, the writable among those, where to resume or false}.
function Rights.list(user, filter, resume)
  local runs, reads, writes = {}, {}, {}
  local function check(team)
    if not Rights.route(user, Graph.READS, team) then return end
    reads[#reads + 1] = team
    if Rights.route(user, Graph.WRITES, team) then writes[#writes + 1] = team end
  end
  if Tenant.is_stale() then return {runs, reads, writes, false} end

  local groups, routes, blocks = {}, {}, {}
  if #filter.prefixes > 0 then groups, routes = sources_of(user) end
  local named, source, prefix, after, seen = unpack(resume or {1, 1, 1, ''})
  if seen and seen ~= digest(groups, routes, source, blocks) then source, prefix, after = 1, 1, '' end

  while named <= #filter.teams or source <= #groups + #routes do
    if named <= #filter.teams then
      check(filter.teams[named])
      named = named + 1
    else
      local kind, group = unpack(routes[source - #groups] or {Graph.READS, groups[source]})
      local start = filter.prefixes[prefix]
      local last
      -- A group of few teams is read whole, instead of once for each prefix.
      if #filter.prefixes > 2 and prefix == 1 and Graph.count_edges(kind, group) <= 100 then
        start, prefix, after = '', #filter.prefixes, ''
      end
      if source <= #groups then
        local run
        run, last = read_run(group, start, after)
        runs[#runs + 1] = run or nil
      else
        local most = start == filter.prefixes[prefix] and TEAMS_PER_CHECK or -1
        local edges = Graph.edges_with_prefix(kind, group, start, after, most)
        for _, edge in ipairs(edges) do check(Graph.end_of(edge)) end
        last = #edges == most and Graph.end_of(edges[#edges]) or nil
      end
      after = last or ''
      if not last then prefix = prefix % #filter.prefixes + 1 end
      if not last and prefix == 1 then source = source + 1 end
    end
    if Budget.is_spent(3000) then -- the overdraft lets an ordinary user be listed in one call
      return {runs, reads, writes, {named, source, prefix, after, digest(groups, routes, source, blocks)}}
    end
  end
  return {runs, reads, writes, false}
end

return Rights
