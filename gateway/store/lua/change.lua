-- Applies steps of access changes in order, as far as its budget goes.
-- args.steps  each {op, subject, names, write, version}; see `Step` in access.py
-- args.sync   the token of the sync that these steps belong to, if any
-- Returns {steps finished, names finished of the next step, whether access was removed}.
--include once
--include access
local SYNC, VERSIONS = key('sync'), key('versions')
local syncing = exists(SYNC)

-- While a sync runs, other changes note what they touch, and the sync leaves that alone.
-- '' stands for every user or team, or for every group of a user.
local function note(kind, group, name)
  if syncing and not args.sync then call('SADD', SYNC, edge(kind, group, name)) end
end

local function is_overtaken(kind, group, name)
  if not args.sync then return false end
  local whole = kind == 'member' and edge(kind, '', name) or edge(kind, group, '')
  local found = call('SMISMEMBER', SYNC, edge(kind, group, name), whole)
  return found[1] + found[2] > 0
end

-- Versions come zero-padded, because Lua's numbers cannot hold them all.
local function is_outdated(kind, step)
  if not step.version then return false end
  local field = kind .. '\n' .. step.subject
  if step.version < (call('HGET', VERSIONS, field) or '') then return true end
  call('HSET', VERSIONS, field, step.version)
  return false
end

-- Each of these returns how many of the step's names it has finished, or true for the whole step.
local function membership(operation)
  return function(step)
    -- Each user costs a write in each of the group's teams.
    local at_once, done = math.ceil(2000 / (8 + #edges_from(READS, step.subject))), 0
    repeat
      local ids, last = {}, math.min(done + at_once, #step.names)
      for i = done + 1, last do
        note('member', step.subject, step.names[i])
        if not is_overtaken('member', step.subject, step.names[i]) then ids[#ids + 1] = step.names[i] end
      end
      operation(step.subject, ids)
      done = last
    until done == #step.names or spent()
    return done == #step.names or done
  end
end

-- Calls `operation` on each name, but on no more than the budget allows, and always on one.
local function each(names, operation)
  for i, name in ipairs(names) do
    if (i > 1 and spent()) or operation(name) == false then return i - 1 end
  end
  return true
end

local function grants(operation)
  return function(step)
    return each(step.names, function(team)
      note('grant', step.subject, team)
      if not is_overtaken('grant', step.subject, team) then return operation(step.subject, team, step.write) end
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

local function groups_of(id)
  local user = find_user(id)
  return user and user.groups or {}
end

-- The halves of `set_groups` and `set_teams`. One that is cut short starts over, and finds less to do.
local function replacing(kind, operation)
  return function(step)
    if is_outdated(kind, step) then return true end
    if kind == 'member' then note(kind, '', step.subject) else note(kind, step.subject, '') end
    return operation(step.subject, step.names, step.writable) == true or 0
  end
end

local operations = {
  join = membership(join),
  leave = membership(leave),
  grant = grants(grant),
  revoke = grants(revoke),
  leave_others = replacing('member', function(id, groups)
    return each(without(groups_of(id), groups), function(group) leave(group, {id}) end)
  end),
  join_missing = replacing('member', function(id, groups)
    return each(without(groups, groups_of(id)), function(group) join(group, {id}) end)
  end),
  revoke_others = replacing('grant', function(group, teams, writable)
    local others = without(edges_from(READS, group), teams)
    for _, team in ipairs(without(edges_from(REVOKING, group), teams)) do table.insert(others, 1, team) end
    local finished = each(others, function(team) return revoke(group, team) end)
    return finished == true and each(without(edges_from(WRITES, group), writable), function(team)
      grant(group, team, false)
    end)
  end),
  grant_missing = replacing('grant', function(group, teams, writable)
    local missing, writes = set_of(without(teams, edges_from(READS, group))), set_of(writable)
    for _, team in ipairs(without(writable, edges_from(WRITES, group))) do missing[team] = true end
    return each(list_of(missing), function(team) grant(group, team, writes[team]) end)
  end),
}

return once(function()
  create_tenant()
  if args.sync then
    if call('SISMEMBER', SYNC, args.sync) == 0 then
      refuse('CONFLICT', 'Another sync took over, or Redis lost this one. Run it again if it is still needed.')
    end
    call('EXPIRE', SYNC, 3600)
  end
  local steps, names = 0, 0
  for _, step in ipairs(args.steps) do
    local done = operations[step.op](step)
    if done ~= true then
      names = done
      break
    end
    steps = steps + 1
    if spent() then break end
  end
  announce_access()
  return {steps, names, removed}
end)
