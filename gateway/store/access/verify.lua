-- The Redis side of verify.py; args.op names one of the functions below. Each judges by the graph as it is at this
-- moment, so that no concurrent change looks like drift. With args.repair it also mends what it finds.
local Access = include('access/access')
local Budget = include('budget')
local Deltas = include('access/deltas')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Scan = include('scan')
local Teams = include('access/teams')
local Tenant = include('tenant')
local Unfinished = include('access/unfinished')

local operations = {}
if not Tenant.record then refuse('CONFLICT', 'The tenant does not exist, or Redis has lost it.') end

-- Returns {team turnover, a description of each unfinished change that differs once it has got further}.
function operations.progress()
  local unfinished = {}
  for _, name in ipairs({Unfinished.REVOKES, Unfinished.MEMBERSHIPS}) do
    local fields = call('HGETALL', name)
    for i = 1, #fields, 2 do unfinished[#unfinished + 1] = fields[i] .. '\n' .. fields[i + 1] end
  end
  return reply({Tenant.number('team_turnover'), unfinished})
end

-- Returns the fields and values of each of the id tables args.numbers.
function operations.read_ids()
  local tables = {}
  for i, table_number in ipairs(args.numbers) do
    tables[i] = call('HGETALL', Graph.ids_key(table_number * Graph.IDS_PER_KEY))
  end
  return reply(tables)
end

-- A suspect is {index} or {index, id}.
local function find_suspect(suspect)
  local user = Graph.user_at(suspect[1], suspect[2])
  return user.id and user or Graph.user_at(suspect[1])
end

local function mend(operation, ...)
  if args.repair then operation(...) end
end

-- The two checks return {how many of args.suspects they took, how many are missing, how many should not be there}.
function operations.check_ids()
  local users, taken = Access.take_users(args.suspects, find_suspect)
  local missing, extra = 0, 0
  for _, user in ipairs(users) do
    local listed, name, place = Graph.id_at(user.index), Graph.ids_key(user.index), user.index % Graph.IDS_PER_KEY
    if user.id and (listed ~= user.id or user.index >= Tenant.number('users')) then
      missing = missing + 1
      mend(call, 'HSET', name, place, user.id)
      mend(Tenant.save, {users = math.max(Tenant.number('users'), user.index + 1)})
    elseif listed and not user.id then
      extra = extra + 1
      mend(call, 'HDEL', name, place)
    end
  end
  return reply({taken, missing, extra})
end

-- What can be read of a team's or group's key (a bitmap, or a list of indexes), and whether that is all there is.
local function salvage(name)
  local form = call('TYPE', name).ok
  if form == 'string' then
    local most = math.ceil(Tenant.number('users') / 8)
    local bitmap = most > 0 and call('GETRANGE', name, 0, most - 1) or ''
    Budget.spend(10 + #bitmap / 200)
    return bitmap, call('STRLEN', name) <= most
  end
  local members, indexes = form == 'set' and call('SMEMBERS', name) or {}, {}
  for _, member in ipairs(members) do
    if string.find(member, '^%d+$') and tonumber(member) < Tenant.number('users') then table.insert(indexes, member) end
  end
  Budget.spend(10 + #members)
  return indexes, #indexes == #members and (form == 'set' or form == 'none')
end

local function rewrite(name, content)
  call('UNLINK', name)
  if type(content) == 'table' then call_sliced('SADD', name, content) else call('SET', name, content) end
end

-- For as many of args.names as the budget allows, returns {content, 1 if it is well formed}.
function operations.read()
  local found = {}
  for i, name in ipairs(args.names) do
    local content, sound = salvage(key(args.kind, name))
    if not sound then mend(rewrite, key(args.kind, name), content) end
    found[i] = {content, sound and 1 or 0}
    if Budget.is_spent() then break end
  end
  return found
end

local function recount(group)
  local count = Indexes.count(key('members', group))
  if count > 0 then call('HSET', Tenant.GROUPS, group, count) else call('HDEL', Tenant.GROUPS, group) end
end

function operations.check()
  local name, is_team = key(args.kind, args.name), args.kind == 'teams'
  local users, taken = Access.take_users(args.suspects, find_suspect)
  local indexes, settling, missing, extra = {}, {}, {}, {}
  for i, user in ipairs(users) do indexes[i] = user.index end
  for _, change in ipairs(Unfinished.memberships()) do
    for _, index in ipairs(change.indexes) do settling[index] = true end
  end
  local function is_changing(user)
    for _, revoke in ipairs(Unfinished.revokes()) do
      if revoke[2] == args.name and Graph.is_member(user, revoke[1]) then return true end
    end
    return settling[user.index]
  end
  for i, listed in ipairs(Indexes.read(name, indexes)) do
    local user = users[i]
    local belongs = is_team and Graph.route(user, Graph.READS, args.name)
      or not is_team and Graph.is_member(user, args.name)
    if (listed == 1) == not belongs and not (is_team and is_changing(user)) then
      table.insert(belongs and missing or extra, user.index)
    end
  end
  if args.repair and is_team and #missing + #extra > 0 then
    Teams.remove(args.name, extra)
    Teams.add(args.name, missing)
    Deltas.add('rerouted', args.name, missing)
    Deltas.announce(#extra > 0)
  elseif args.repair and #missing + #extra > 0 then
    Indexes.remove(name, extra)
    Indexes.add(name, missing)
    recount(args.name)
  end
  return reply({taken, #missing, #extra})
end

-- Returns the groups among args.names whose count is not the size of their set.
function operations.check_counts()
  local wrong = {}
  for _, group in ipairs(args.names) do
    if (tonumber(call('HGET', Tenant.GROUPS, group)) or 0) ~= Indexes.count(key('members', group)) then
      table.insert(wrong, group)
      mend(recount, group)
    end
  end
  return reply(wrong)
end

-- A page of the groups that have a count. Returns {the next cursor, groups}.
function operations.counted_groups()
  local page, groups = Scan.page('HSCAN', Tenant.GROUPS, args.cursor, 'COUNT', 1000), {}
  for i = 1, #page[2], 2 do groups[#groups + 1] = page[2][i] end
  return reply({page[1], groups})
end

-- Returns whether the tenant's count of teams is not args.teams, which were counted at args.turnover.
function operations.check_team_count()
  local wrong = Tenant.number('team_turnover') == args.turnover and Tenant.number('teams') ~= args.teams
  if wrong then mend(Tenant.save, {teams = args.teams}) end
  return reply(wrong)
end

return operations[args.op]()
