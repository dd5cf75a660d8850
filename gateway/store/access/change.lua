-- Applies steps of access changes in order, as far as its budget goes. Returns `_Outcome`; see changes.py.
-- args.steps  each a `Step`
-- args.full   Redis has no room, so only access is to be removed
-- args.early  the same, for steps that are ahead of their turn
-- args.sync   if the steps belong to a sync
local Access = include('access/access')
local Budget = include('budget')
local Graph = include('access/graph')
local Once = include('once')
local Sync = include('access/sync_notes')
local Tenant = include('tenant')

local VERSIONS, VERSION_DAYS, today = key('versions'), 30, math.floor(clock[1] / 86400)
local GROUPS_PER_CALL, FEW_USERS = 500, 20
local overtaken, withheld, outdated = 0, false, {}

-- A version is stored as "<version> <day>". That of a group without teams goes once no retry can be under way.
local function drop_old_versions()
  local sample = call('HRANDFIELD', VERSIONS, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local group, day = string.match(sample[i], '^grant\n(.+)'), string.match(sample[i + 1], ' (%d+)')
    if group and not day then
      call('HSET', VERSIONS, sample[i], sample[i + 1] .. ' ' .. today)
    elseif group and today - day > VERSION_DAYS and Graph.count_edges(Graph.READS, group) == 0 then
      call('HDEL', VERSIONS, sample[i])
    end
  end
end

-- Versions come zero-padded, because Lua's numbers cannot hold them all.
local function is_outdated(kind, step)
  if not step.version then return false end
  local field = kind .. '\n' .. step.subject
  if step.version < string.sub(call('HGET', VERSIONS, field) or '', 1, #step.version) then
    outdated[#outdated + 1] = step.position
    return true
  end
  if args.early then return false end -- the changes before this one are still to come
  call('HSET', VERSIONS, field, step.version .. ' ' .. today)
  if kind == 'grant' then drop_old_versions() end
  return false
end

local function join_if_room(group, ids)
  if not args.full then return Access.join(group, ids) end
  withheld = true
  return #ids
end

local function add_if_room(team, ids, write)
  if not args.full then return Access.add(team, ids, write) end
  local id = ids[1] -- only taking `write` away needs no room
  if Graph.has_edge(write and Graph.WRITES or Graph.READS, Graph.own_group(id), team) then
    return Access.add(team, {id}, write)
  end
  withheld = true
  return 1
end

local function grant_if_room(group, team, write)
  if args.full and not Graph.has_edge(write and Graph.WRITES or Graph.READS, group, team) then
    withheld = true
  else
    Access.grant(group, team, write)
  end
end

-- Calls `operation` on each name, but on no more than the budget allows, and always on one.
local function each(names, operation)
  for i, name in ipairs(names) do
    if (i > 1 and Budget.is_spent()) or operation(name) == false then return i - 1 end
  end
  return true
end

-- An operation returns true if it has finished its step, or else how many of the step's names.
local function membership(kind, operation)
  return function(step)
    -- Each user costs a write in each of the group's teams.
    local teams = kind == 'member' and #step.names > FEW_USERS and Graph.count_edges(Graph.READS, step.subject) or 1
    local at_once, done = math.max(FEW_USERS, math.ceil(2000 / (8 + teams))), 0
    repeat
      local ids, positions, last = {}, {}, math.min(done + at_once, #step.names)
      for i = done + 1, last do
        Sync.note(kind, step.subject, step.names[i])
        if not Sync.is_overtaken(kind, step.subject, step.names[i]) then
          ids[#ids + 1], positions[#ids + 1] = step.names[i], i
        end
      end
      local taken = #ids > 0 and operation(step.subject, ids, step.write) or 0
      if taken < #ids then last = positions[taken] end
      overtaken, done = overtaken + last - done - taken, last
    until done == #step.names or Budget.is_spent()
    return done == #step.names or done
  end
end

local function grants(operation)
  return function(step)
    return each(step.names, function(team)
      Sync.note('grant', step.subject, team)
      if not Sync.is_overtaken('grant', step.subject, team) then return operation(step.subject, team, step.write) end
      overtaken = overtaken + 1
    end)
  end
end

local function without(list, others)
  local excluded, rest = set_of(others), {}
  for _, item in ipairs(list) do
    if not excluded[item] then rest[#rest + 1] = item end
  end
  return rest
end

-- `set_groups` and `set_teams` start over if they are cut short, and find less to do.
local function set_groups(step)
  if is_outdated('member', step) then return true end
  Sync.note('member', '', step.subject)
  local user = Graph.find_user(step.subject)
  local unjoined, groups, leaving, joining, is_done = set_of(step.names), {}, {}, {}, true
  local most = GROUPS_PER_CALL - math.min(#(user and user.record or '') / 5000, 350) -- a long record uses up the time
  -- Leaving comes first, so that the user never has more groups than before or after.
  for _, group in ipairs(user and user.groups or {}) do
    if not unjoined[group] and #leaving < most then
      leaving[#leaving + 1] = group
    else
      groups[#groups + 1], is_done = group, is_done and unjoined[group]
    end
    unjoined[group] = nil
  end
  for _, group in ipairs(step.names) do
    if unjoined[group] and args.full then
      withheld = true
    elseif unjoined[group] and #leaving + #joining >= most then
      is_done = false
      break
    elseif unjoined[group] then
      joining[#joining + 1], groups[#groups + 1] = group, group
    end
  end
  if #leaving + #joining > 0 then
    Access.move(user or Graph.find_or_create_user(step.subject), groups, leaving, joining)
  end
  return is_done or 0
end

local function set_teams(step)
  if is_outdated('grant', step) then return true end
  Sync.note('grant', step.subject, '')
  local group, most = step.subject, #step.names + 200
  local function present(kind) return Graph.edges_from(kind, group, most, step.after, step.up_to) end
  local function remove(team) return Access.revoke(group, team) end

  local reads = present(Graph.READS)
  if each(without(present(Graph.REVOKING), step.names), remove) ~= true
    or each(without(reads, step.names), remove) ~= true or #reads == most then
    return 0
  end
  local has, writes, should_write, differing = set_of(reads), set_of(present(Graph.WRITES)), set_of(step.writable), {}
  for _, team in ipairs(step.names) do
    if not has[team] or writes[team] ~= should_write[team] then differing[#differing + 1] = team end
  end
  return each(differing, function(team) grant_if_room(group, team, should_write[team]) end) == true or 0
end

local function remove_everywhere(step)
  Sync.note('direct', '', step.subject)
  local teams = Graph.edges_from(Graph.READS, Graph.own_group(step.subject), 200)
  return each(teams, function(team) Access.remove(team, {step.subject}) end) == true and #teams < 200 or 0
end

local function finish_revokes()
  local unfinished = Graph.page_of_edges(Graph.REVOKING, 100)
  return each(unfinished, function(pair) return Access.revoke(pair[1], pair[2]) end) == true and #unfinished < 100 or 0
end

local operations = {
  join = membership('member', join_if_room),
  leave = membership('member', Access.leave),
  add = membership('direct', add_if_room),
  remove = membership('direct', Access.remove),
  remove_everywhere = remove_everywhere,
  grant = grants(grant_if_room),
  revoke = grants(Access.revoke),
  set_groups = set_groups,
  set_teams = set_teams,
  finish = finish_revokes,
}

return Once.run(function()
  if args.sync then Sync.require() end
  Tenant.create()
  local steps, names = 0, 0
  for _, step in ipairs(args.steps) do
    if step.op ~= 'join' then Access.end_joins() end
    local done = operations[step.op](step)
    if done ~= true then
      names = done
      break
    end
    steps = steps + 1
    if Budget.is_spent() then break end
  end
  Access.end_joins()
  local settled = Access.settle()
  local removed, user_at_limit = Access.announce()
  return {steps, names, settled, removed, withheld, overtaken, Tenant.record.change, outdated, user_at_limit}
end, true)
