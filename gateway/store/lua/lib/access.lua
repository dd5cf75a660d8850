-- Changes the graph and the team bitmaps together. A script that uses it ends with `announce_access`.
--include history
--include indexes
--include graph
local LARGE_TENANT = 1000000 -- up to here every team is a bitmap
local REVOKING_FROM = key('revoking')
local changed_teams, changed_users, shrunk_groups, anyone_changed, removed = {}, {}, {}, false, false

local function is_large()
  return number('users') > LARGE_TENANT
end

local function position_of(list, item)
  for i, other in ipairs(list) do
    if other == item then return i end
  end
end

local function count_members(group, change)
  if change ~= 0 and call('HINCRBY', GROUPS, group, change) <= 0 then
    call('HDEL', GROUPS, group)
    call('UNLINK', key('members', group))
  end
end

-- Clears the team's bit of those users to whom no group leads any more.
local function recheck(team, users)
  local lost = {}
  for _, user in ipairs(users) do
    if not may(user, READS, team) then lost[#lost + 1] = user.index end
  end
  remove_indexes(key('teams', team), lost)
  changed_teams[team] = true
end

local function join(group, ids)
  local indexes, added = {}, 0
  for i, id in ipairs(ids) do
    local user = find_or_create_user(id)
    indexes[i], changed_users[id] = user.index, true
    if not position_of(user.groups, group) then
      table.insert(user.groups, group)
      save_user(user)
      added = added + 1
    end
  end
  if not has_members(group) then call('UNLINK', key('members', group)) end
  add_indexes(key('members', group), indexes, true)
  count_members(group, added)
  for _, team in ipairs(edges_from(READS, group)) do
    add_indexes(key('teams', team), indexes, is_large())
    changed_teams[team] = true
  end
end

local function leave(group, ids)
  local leavers, indexes = {}, {}
  for _, id in ipairs(ids) do
    local user = find_user(id)
    local position = user and position_of(user.groups, group)
    if position then
      table.remove(user.groups, position)
      save_user(user)
      leavers[#leavers + 1], indexes[#indexes + 1], changed_users[id] = user, user.index, true
    end
  end
  if #leavers == 0 then return end
  removed, shrunk_groups[group] = true, true
  remove_indexes(key('members', group), indexes)
  count_members(group, -#leavers)
  for _, kind in ipairs({READS, REVOKING}) do
    for _, team in ipairs(edges_from(kind, group)) do recheck(team, leavers) end
  end
end

local function end_revoking(group, team)
  call('ZREM', GRANTS, edge(REVOKING, group, team))
  call('HDEL', REVOKING_FROM, edge(REVOKING, group, team))
end

local function grant(group, team, write)
  if not is_granted(team) then
    call('UNLINK', key('teams', team))
    save({teams = number('teams') + 1})
  end
  end_revoking(group, team)
  call('ZADD', GRANTS, 0, edge(READS, group, team), 0, edge(READ_BY, team, group))
  if write then
    call('ZADD', GRANTS, 0, edge(WRITES, group, team))
  elseif call('ZREM', GRANTS, edge(WRITES, group, team)) == 1 then
    removed = true
  end
  if has_members(group) then merge_indexes(key('teams', team), key('members', group), is_large()) end
  spend(20)
  changed_teams[team], anyone_changed = true, true
end

-- Builds the team anew from its groups, if that is quick. Returns whether it did.
local function rebuild(team)
  local groups, sources, cost = edges_from(READ_BY, team, 100), {}, 0
  for _, group in ipairs(groups) do
    local name = key('members', group)
    if has_members(group) then
      sources[#sources + 1] = name
      cost = cost + (is_sparse(name) and call('SCARD', name) or call('STRLEN', name) / 500)
    end
  end
  if #groups == 100 or cost > 8000 then return false end
  call('UNLINK', key('teams', team))
  for _, name in ipairs(sources) do merge_indexes(key('teams', team), name, is_large()) end
  return true
end

-- Rechecks the next of a group's members. Progress is kept in Redis, for whoever repeats the revoke.
local function recheck_members(group, team)
  local field = edge(REVOKING, group, team)
  while has_members(group) do
    local indexes = list_indexes(key('members', group), tonumber(call('HGET', REVOKING_FROM, field)) or 0, 200)
    if #indexes == 0 then break end
    local users = {}
    for i, index in ipairs(indexes) do
      local id = id_at(index)
      users[i] = id and find_user(id) or {index = index, groups = {}}
    end
    recheck(team, users)
    call('HSET', REVOKING_FROM, field, indexes[#indexes] + 1)
    if spent() then return false end
  end
  return true
end

-- Returns false if it must be called again to finish.
local function revoke(group, team)
  if call('ZREM', GRANTS, edge(READS, group, team), edge(READ_BY, team, group), edge(WRITES, group, team)) > 0 then
    call('ZADD', GRANTS, 0, edge(REVOKING, group, team))
    if not is_granted(team) then save({teams = number('teams') - 1}) end
  elseif not has_edge(REVOKING, group, team) then
    return true
  end
  spend(20)
  changed_teams[team], anyone_changed, removed = true, true, true
  local finished = rebuild(team) or recheck_members(group, team)
  if finished then end_revoking(group, team) end
  return finished
end

-- Teams from before the tenant grew large take the sparse form a few at a time.
local function compact_old_teams()
  budget = 2000
  while tenant.compacted ~= '\n' and not spent() do
    local team = next_team(tenant.compacted or '')
    if team then make_sparse_if_small(key('teams', team)) end
    spend(10)
    save({compacted = team or '\n'})
  end
end

local function announce_access()
  budget = 2000
  for group in pairs(shrunk_groups) do
    if not spent() then make_sparse_if_small(key('members', group)) end
  end
  if is_large() then
    for team in pairs(removed and changed_teams or {}) do
      if not spent() then make_sparse_if_small(key('teams', team)) end
    end
    compact_old_teams()
  end
  emit_change('access', removed, list_of(changed_teams), not anyone_changed and list_of(changed_users) or nil)
end
