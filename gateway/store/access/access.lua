-- Changes the graph and the teams' readers together. A script that uses it ends with `Access.announce`.
local Budget = include('budget')
local Deltas = include('access/deltas')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Teams = include('access/teams')
local Tenant = include('tenant')
local Unfinished = include('access/unfinished')
local Access = {}

local READS, READ_BY, WRITES, REVOKING, edge = Graph.READS, Graph.READ_BY, Graph.WRITES, Graph.REVOKING, Graph.edge
local MOST_GROUPS = 10000 -- of one user; MAX_GROUPS_PER_USER in protocol/limits.py
local OVERDRAFT = 3000 -- lets an ordinary change of members finish in the call that began it
local shrunk_groups, removed, user_at_limit = {}, false, nil

-- Finds the user for each item, but stops once they have so many groups that a recheck would be slow.
-- Returns them, and how many of the items it took.
function Access.take_users(items, find)
  local users, weight, taken = {}, 0, 0
  while taken < #items and weight < 10000 do
    taken = taken + 1
    local user = find(items[taken])
    if user then users[#users + 1], weight = user, weight + #user.record end
  end
  return users, taken
end

local function indexes_of(users)
  local indexes = {}
  for i, user in ipairs(users) do indexes[i] = user.index end
  return indexes
end

local function members_of(group)
  return Graph.has_members(group) and Indexes.snapshot(key('members', group)) or {}
end

-- Carries a change of a group's members to its teams, which can be too many for one call.
-- `joiners` are indexes, `leavers` users.
local function update_teams(group, joiners, leavers, after)
  repeat
    -- Without budget, one team is enough to tell whether any work is left.
    local teams = Graph.edges_from(READS, group, Budget.is_spent(OVERDRAFT) and 1 or 100, after)
    local writable = #joiners > 0 and #teams > 0 and set_of(Graph.edges_from(WRITES, group, -1, after, teams[#teams]))
    for _, team in ipairs(teams) do
      if Budget.is_spent(OVERDRAFT) then
        local listed = table.concat(joiners, ' ') .. ' ' .. table.concat(indexes_of(leavers), ' ')
        local field = group .. '\n' .. listed
        -- Another change of the same users may have got less far, so then both start over as one.
        if call('HEXISTS', Unfinished.MEMBERSHIPS, field) == 1 then after = '' end
        Tenant.save({unfinished = 1})
        return call('HSET', Unfinished.MEMBERSHIPS, field, after)
      end
      if #joiners > 0 then Teams.add(team, joiners, writable[team]) end
      if #leavers > 0 then Teams.recheck(team, leavers) end
      after = team
    end
  until #teams < 100
end

-- Goes on with what `update_teams` left, by who is a member now. Returns whether nothing remains.
function Access.settle()
  local changes, users = Unfinished.memberships(), {}
  for _, change in ipairs(changes) do
    if Budget.is_spent() then break end
    local joiners, leavers = {}, {}
    for _, index in ipairs(change.indexes) do
      -- Many changes are mostly of one user, which is worth parsing their record.
      local user = users[index] or Graph.user_at(index)
      if #changes > 20 and user.member_of[change.group] or Graph.is_member(user, change.group) then
        table.insert(joiners, index)
      else
        table.insert(leavers, user)
      end
      users[index] = user
    end
    removed = removed or #leavers > 0
    call('HDEL', Unfinished.MEMBERSHIPS, change.field)
    if Budget.is_spent() then Budget.renew(0) end -- loading the users must not keep it from getting further
    update_teams(change.group, joiners, leavers, change.after)
  end
  return #changes == 0 or not exists(Unfinished.MEMBERSHIPS)
end

-- Call `add_members` and `remove_members` once the users' own records have been changed.
local function add_members(group, indexes)
  local was_empty = call('HINCRBY', Tenant.GROUPS, group, #indexes) == #indexes
  if was_empty then call('UNLINK', key('members', group)) end -- it may be left from an earlier epoch
  Indexes.add(key('members', group), indexes)
  update_teams(group, indexes, {}, '')
end

local function remove_members(group, users)
  removed, shrunk_groups[group] = true, true
  Budget.spend(4 * #users)
  Indexes.remove(key('members', group), indexes_of(users))
  if call('HINCRBY', Tenant.GROUPS, group, -#users) <= 0 then
    call('HDEL', Tenant.GROUPS, group)
    call('UNLINK', key('members', group))
  end
  for _, team in ipairs(Graph.edges_from(REVOKING, group)) do Teams.recheck(team, users) end
  update_teams(group, {}, users, '')
end

-- A long record is parsed once and written once for a run of joins, or they would take quadratic time.
local LONG_RECORD, long_records = 2000, {}

local function join_long(id, record, group)
  local user = long_records[id] or Graph.user_of(id, record)
  long_records[id], user.joined = user, user.joined or {}
  if user.member_of[group] then return false end
  if #user.groups + #user.joined >= MOST_GROUPS then
    user_at_limit = user_at_limit or id
    return false
  end
  user.member_of[group], user.joined[#user.joined + 1] = true, group
  return true
end

-- Writes the long records. Call it after joins, before anything else reads a user.
function Access.end_joins()
  for id, user in pairs(long_records) do
    if #user.joined > 0 then call('HSET', Tenant.USERS, id, user.record .. table.concat(user.joined, '\n') .. '\n') end
  end
  long_records = {}
end

-- `join`, `leave`, `add` and `remove` take ids without repeats, and return how many they have dealt with.
-- An import comes through here, so it works on whole batches and parses no ordinary record.
function Access.join(group, ids)
  local records, new_ids, weight = {}, {}, 0
  while #records < #ids and weight < 20000 do
    local id = ids[#records + 1] -- one at a time, since any record may be megabytes
    local record = long_records[id] and long_records[id].record or call('HGET', Tenant.USERS, id)
    records[#records + 1], weight = record, weight + #(record or '')
    if not record then new_ids[#new_ids + 1] = id end
  end
  local next_index, indexes, updates = #new_ids > 0 and Graph.allot_indexes(new_ids), {}, {}
  for i, record in ipairs(records) do
    if not record then record, next_index = next_index .. '\n', next_index + 1 end
    if #record > LONG_RECORD then
      indexes[#indexes + 1] = join_long(ids[i], record, group) and string.match(record, '^%d+') or nil
    elseif not Graph.locate_group(record, group) then
      indexes[#indexes + 1] = string.match(record, '^%d+')
      updates[#updates + 1], updates[#updates + 2] = ids[i], record .. group .. '\n'
    end
    Budget.spend(5)
  end
  call_sliced('HSET', Tenant.USERS, updates)
  if #indexes > 0 then add_members(group, indexes) end
  return #records
end

function Access.leave(group, ids)
  local users, taken = Access.take_users(ids, Graph.find_user)
  local leavers, updates = {}, {}
  for _, user in ipairs(users) do
    local first, last = Graph.locate_group(user.record, group)
    if first then
      user.record = string.sub(user.record, 1, first) .. string.sub(user.record, last + 1)
      updates[#updates + 1], updates[#updates + 2], leavers[#leavers + 1] = user.id, user.record, user
    end
  end
  call_sliced('HSET', Tenant.USERS, updates)
  if #leavers > 0 then remove_members(group, leavers) end
  return taken
end

-- Takes one user out of groups and into others, which leaves them in `groups`. Their record is written once.
function Access.move(user, groups, leaving, joining)
  user = Graph.save_groups(user, groups)
  for _, group in ipairs(joining) do add_members(group, {user.index}) end
  for _, group in ipairs(leaving) do remove_members(group, {user}) end
end

local function end_revoking(group, team)
  call('HDEL', Unfinished.REVOKES, edge(REVOKING, group, team))
  return call('ZREM', Tenant.GRANTS, edge(REVOKING, group, team)) == 1
end

function Access.grant(group, team, write)
  Teams.open(team)
  end_revoking(group, team)
  Budget.spend(20)
  local is_new = call('ZADD', Tenant.GRANTS, 0, edge(READS, group, team), 0, edge(READ_BY, team, group)) > 0
  if is_new and Graph.has_members(group) then Teams.add_group(team, group) end
  if write and (call('ZADD', Tenant.GRANTS, 0, edge(WRITES, group, team)) == 1 or is_new) then
    Deltas.add('writable', team, members_of(group))
  elseif not write and call('ZREM', Tenant.GRANTS, edge(WRITES, group, team)) == 1 then
    removed = true
    Deltas.add('rerouted', team, members_of(group))
  end
end

-- Rechecks the next of a group's members. Returns whether it has been through them all.
local function recheck_members(group, team, count)
  local field = edge(REVOKING, group, team)
  local suspects = key('members', group)
  -- If Redis has evicted the members, any reader may be one of them.
  if Indexes.count(suspects) < count then suspects = key('teams', team) end
  while count > 0 do
    local indexes = Indexes.list(suspects, tonumber(call('HGET', Unfinished.REVOKES, field)) or 0, 200)
    if #indexes == 0 then break end
    local users, taken = Access.take_users(indexes, Graph.user_at)
    Teams.recheck(team, users)
    if taken == #indexes and taken < 200 then break end
    Tenant.save({unfinished = 1})
    call('HSET', Unfinished.REVOKES, field, indexes[taken] + 1)
    if Budget.is_spent() then return false end
  end
  return true
end

-- Returns false if it must be called again to finish. Until then the members who still have their bit may write.
function Access.revoke(group, team)
  local begins = call('ZREM', Tenant.GRANTS, edge(READS, group, team), edge(READ_BY, team, group)) > 0
  if not begins and not Graph.has_edge(REVOKING, group, team) then return true end
  Budget.spend(20)
  removed = true
  if begins then Teams.note_absent(team, group) end
  if not (begins and Teams.close_if_ungranted(team)) and Graph.is_granted(team) then
    -- Those who are leaving the group are no members, but may have the bit.
    for _, change in ipairs(Unfinished.memberships()) do
      for _, index in ipairs(change.group == group and change.indexes or {}) do
        Teams.recheck(team, {Graph.user_at(index)})
      end
    end
    call('ZADD', Tenant.GRANTS, 0, edge(REVOKING, group, team))
    local count = tonumber(call('HGET', Tenant.GROUPS, group)) or 0
    local finished = Teams.recheck_all(team, count) or recheck_members(group, team, count)
    if begins or finished then Deltas.add('rerouted', team, members_of(group)) end
    if not finished then return false end
  end
  call('ZREM', Tenant.GRANTS, edge(WRITES, group, team))
  end_revoking(group, team)
  return true
end

local function count_direct(change)
  Tenant.save({direct = Tenant.number('direct') + change})
end

function Access.add(team, ids, write)
  local users, taken = Access.take_users(ids, Graph.find_or_create_user)
  local added, downgraded = 0, {}
  Teams.open(team)
  for _, user in ipairs(users) do
    local own = Graph.own_group(user.id)
    added = added + call('ZADD', Tenant.GRANTS, 0, edge(READS, own, team), 0, edge(READ_BY, team, own)) / 2
    if write then
      call('ZADD', Tenant.GRANTS, 0, edge(WRITES, own, team))
    elseif call('ZREM', Tenant.GRANTS, edge(WRITES, own, team)) == 1 then
      removed, downgraded[#downgraded + 1] = true, user.index
    end
    Budget.spend(12)
  end
  count_direct(added)
  Teams.add(team, indexes_of(users), write)
  Deltas.add('rerouted', team, downgraded)
  return taken
end

function Access.remove(team, ids)
  local users, taken = Access.take_users(ids, Graph.find_user)
  local leavers = {}
  for _, user in ipairs(users) do
    local own = Graph.own_group(user.id)
    if call('ZREM', Tenant.GRANTS, edge(READS, own, team), edge(READ_BY, team, own), edge(WRITES, own, team)) > 0 then
      leavers[#leavers + 1] = user
    end
    Budget.spend(12)
  end
  if #leavers == 0 then return taken end
  removed = true
  count_direct(-#leavers)
  Teams.recheck(team, leavers)
  Teams.close_if_ungranted(team)
  return taken
end

-- Compacts what has shrunk, and tells the nodes of the changes.
-- Returns whether the script took access away, and a user whom it could not put into one more group.
function Access.announce()
  Budget.renew(2000)
  for group in pairs(shrunk_groups) do
    if not Budget.is_spent() then Indexes.make_sparse_if_small(key('members', group)) end
  end
  Teams.compact()
  Deltas.announce(removed)
  return removed, user_at_limit
end

return Access
