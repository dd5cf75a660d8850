-- Listing a user's teams for a socket, a page at a time. It follows the rule of rights.lua.
local Budget = include('budget')
local Graph = include('access/graph')
local Tenant = include('tenant')
local Listing = {}

local TEAMS_PER_RUN, TEAMS_PER_CHECK, BYTES_PER_BLOCK = 2000, 50, 65536
local NONE = {}
local is_unfinished = Tenant.record.unfinished and include('access/unfinished').any()

-- A run is a range of one group's teams, read once for all the users of a script: {READS edges, WRITES edges},
-- each joined by newlines.
Listing.runs = {}
local known_runs = {}

-- Returns the run's number, and its last team if more may follow.
local function read_run(group, prefix, after)
  local name = group .. '\n' .. prefix .. '\n' .. after
  Budget.spend(#name / 50)
  if not known_runs[name] then
    local reads = Graph.edges_with_prefix(Graph.READS, group, prefix, after, TEAMS_PER_RUN)
    local last = #reads == TEAMS_PER_RUN and Graph.end_of(reads[#reads]) or nil
    local writes = #reads > 0 and Graph.edges_with_prefix(Graph.WRITES, group, prefix, after, -1, last)
    if writes then table.insert(Listing.runs, {table.concat(reads, '\n'), table.concat(writes, '\n')}) end
    known_runs[name] = {writes and #Listing.runs, last}
  end
  return known_runs[name][1], known_runs[name][2]
end

-- Adds the team to the page if the user reads it.
local function check(page, user, team)
  local Rights = include('access/rights')
  if not Rights.route(user, Graph.READS, team) then return end
  table.insert(page[2], team)
  if Rights.route(user, Graph.WRITES, team) then table.insert(page[3], team) end
end

-- Tells whether the sources up to the present one are still those of the call before. The record may have megabytes,
-- so `blocks` keeps the hashes of its blocks for the script's second digest.
local function digest(record, offset, blocks, moving, routes, route, group)
  local parts = list_of(moving)
  table.sort(parts)
  for first = 1, offset - 1, BYTES_PER_BLOCK do
    local last = math.min(first + BYTES_PER_BLOCK, offset) - 1
    blocks[last] = blocks[last] or redis.sha1hex(string.sub(record, first, last))
    parts[#parts + 1] = blocks[last]
  end
  for i = 1, math.min(route, #routes) do parts[#parts + 1] = table.concat(routes[i]) end
  return redis.sha1hex(table.concat(parts, '\n') .. '\n' .. (group or ''))
end

-- The sources of teams are the groups in the user's record, from `offset`; then their own group, as route 0; then the
-- routes of unfinished changes. The record is not parsed, because a bot may be in 10,000 groups.
-- Returns the kind of edge, the group, and the offset and route of the next source.
local function source_at(user, offset, routes, route)
  local last = string.find(user.record, '\n', offset, true)
  if last then return Graph.READS, string.sub(user.record, offset, last - 1), last + 1, route end
  if route == 0 and Tenant.number('direct') > 0 then return Graph.READS, Graph.own_group(user.id), offset, 1 end
  route = math.max(route, 1)
  if routes[route] then return routes[route][1], routes[route][2], offset, route + 1 end
end

-- Lists the user's teams among filter.teams and under filter.prefixes, and perhaps others, as far as the budget goes.
-- Returns {numbers of runs, further teams, the writable among those, where to resume or false}.
function Listing.page(user, filter, resume)
  local page, prefixes = {{}, {}, {}, false}, filter.prefixes
  if Tenant.is_stale() then return page end

  local moving, routes, blocks = NONE, NONE, {}
  if is_unfinished and #prefixes > 0 then moving, routes = include('access/rights').unfinished_routes(user) end
  local named, offset, route, prefix, after = 1, string.find(user.record, '\n', 1, true) + 1, 0, 1, ''
  if resume then
    named = resume[1]
    Budget.spend(resume[2] / 600) -- for the digest
    local _, group = source_at(user, resume[2], routes, resume[3])
    if resume[6] == digest(user.record, resume[2], blocks, moving, routes, resume[3], group) then
      offset, route, prefix, after = unpack(resume, 2, 5)
    end
  end

  local kind, group, next_offset, next_route = source_at(user, offset, routes, route)
  while named <= #filter.teams or group and #prefixes > 0 do
    if named <= #filter.teams then
      check(page, user, filter.teams[named])
      named = named + 1
    else
      local wanted, last = prefixes[prefix], nil
      -- A group of few teams is read whole, instead of once for each prefix.
      if #prefixes > 2 and prefix == 1 and Graph.count_edges(kind, group) <= 100 then
        wanted, prefix, after = '', #prefixes, ''
      end
      if next_route > 1 then -- the bit of each team of an unfinished route is looked at
        local most = wanted == prefixes[prefix] and TEAMS_PER_CHECK or -1
        local edges = Graph.edges_with_prefix(kind, group, wanted, after, most)
        for _, edge in ipairs(edges) do check(page, user, Graph.end_of(edge)) end
        last = #edges == most and Graph.end_of(edges[#edges]) or nil
      elseif not moving[group] then
        local run
        run, last = read_run(group, wanted, after)
        page[1][#page[1] + 1] = run or nil
      end
      after = last or ''
      if not last then prefix = prefix % #prefixes + 1 end
      if not last and prefix == 1 then
        offset, route = next_offset, next_route
        kind, group, next_offset, next_route = source_at(user, offset, routes, route)
      end
    end
    if Budget.is_spent(3000) then -- the overdraft lets an ordinary user be listed in one call
      page[4] = {named, offset, route, prefix, after, digest(user.record, offset, blocks, moving, routes, route, group)}
      break
    end
  end
  return page
end

return Listing
