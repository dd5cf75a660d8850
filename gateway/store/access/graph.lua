-- Users, their groups and those groups' teams: the truth from which the team bitmaps are derived.
-- Ids hold no control characters, so a newline separates them.
local Budget = include('budget')
local Tenant = include('tenant')
local Graph = {}

Graph.IDS_PER_KEY = 128 -- few enough for Redis to pack them

function Graph.ids_key(index)
  return key('user-ids', string.format('%d', index / Graph.IDS_PER_KEY))
end

function Graph.id_at(index)
  return call('HGET', Graph.ids_key(index), index % Graph.IDS_PER_KEY)
end

-- The ids at these indexes, without those of erased users. Neighbours that share a key share a command.
function Graph.ids_at(indexes)
  local ids, done = {}, 0
  while done < #indexes do
    local first, fields = indexes[done + 1], {}
    local base = first - first % Graph.IDS_PER_KEY
    for i = done + 1, #indexes do
      if indexes[i] < base or indexes[i] >= base + Graph.IDS_PER_KEY then break end
      fields[#fields + 1] = string.format('%d', indexes[i] - base) -- far quicker than Redis's own conversion
    end
    for _, id in ipairs(call('HMGET', Graph.ids_key(first), unpack(fields))) do ids[#ids + 1] = id or nil end
    done = done + #fields
  end
  return ids
end

-- USERS maps an id to a record: the user's index and then each of their groups, all ending in a newline.
-- A user is {id, index, record}. The list `groups` and the set `member_of` are made on first use, because a bot may
-- be in thousands.
local USER, has_parsed = {}, false
function USER.__index(user, field)
  if field == 'member_of' then
    user.member_of = set_of(user.groups)
    return user.member_of
  end
  if field ~= 'groups' then return nil end
  -- A pattern would take several times as long over long names.
  local record, find, groups = user.record, string.find, {}
  local last = find(record, '\n', 1, true) or 0
  while last < #record do
    local first = last + 1
    last = find(record, '\n', first, true) or #record + 1
    groups[#groups + 1] = string.sub(record, first, last - 1)
  end
  -- A script's first parse is not counted, or a user of very many groups would use up the budget of every call.
  Budget.spend(has_parsed and #groups / 2 or 0)
  user.groups, has_parsed = groups, true
  return groups
end

function Graph.user_of(id, record)
  Budget.spend(3 + #record / 1000)
  return setmetatable({id = id, index = tonumber(string.match(record, '^%d+')), record = record}, USER)
end

-- nil for a user who was never named.
function Graph.find_user(id)
  local record = Tenant.record and call('HGET', Tenant.USERS, id)
  return record and Graph.user_of(id, record) or nil
end

function Graph.locate_group(record, group)
  Budget.spend(math.min(#record / 1000, 300)) -- the search jumps from one group to the next
  return string.find(record, '\n' .. group .. '\n', 1, true)
end

-- Gives new users consecutive indexes, and returns the first. They only count up, so none goes to a second user.
function Graph.allot_indexes(ids)
  Tenant.record.users = call('HINCRBY', Tenant.KEY, 'users', #ids)
  local first, fields = Tenant.record.users - #ids, {}
  for i, id in ipairs(ids) do
    local index = first + i - 1
    fields[#fields + 1], fields[#fields + 2] = index % Graph.IDS_PER_KEY, id
    if i == #ids or (index + 1) % Graph.IDS_PER_KEY == 0 then
      call('HSET', Graph.ids_key(index), unpack(fields))
      fields = {}
    end
  end
  Budget.spend(3 + 3 * #ids)
  return first
end

-- `table.concat` copies and hashes its result many times over, which for the longest record takes 20 ms.
local function join_pieces(pieces)
  if #pieces <= 3 then return pieces[1] .. (pieces[2] or '') .. (pieces[3] or '') end
  local scratch = key('scratch', 'record')
  for _, piece in ipairs(pieces) do call('APPEND', scratch, piece) end
  return call('GETDEL', scratch)
end

-- Returns the user as they are now. The groups that stay are cut from the old record in whole runs.
function Graph.save_groups(user, groups)
  local pieces, kept, first, last = {}, 0, 1, string.find(user.record, '\n', 1, true)
  for _, group in ipairs(user.groups) do
    if group == groups[kept + 1] then
      kept = kept + 1
    else
      if first <= last then pieces[#pieces + 1] = string.sub(user.record, first, last) end
      first = last + #group + 2
    end
    last = last + #group + 1
  end
  pieces[#pieces + 1] = first == 1 and user.record or string.sub(user.record, first)
  if kept < #groups then pieces[#pieces + 1] = table.concat(groups, '\n', kept + 1) .. '\n' end
  local record = join_pieces(pieces)
  Budget.spend(#record / 500)
  call('HSET', Tenant.USERS, user.id, record)
  return setmetatable({id = user.id, index = user.index, groups = groups, record = record}, USER)
end

function Graph.find_or_create_user(id)
  local user = Graph.find_user(id)
  if user then return user end
  local index = Graph.allot_indexes({id})
  call('HSET', Tenant.USERS, id, index .. '\n')
  return setmetatable({id = id, index = index, record = index .. '\n'}, USER)
end

-- The user with this index; an erased one has no id and no groups. Given `id`, it does not consult the id table.
function Graph.user_at(index, id)
  local user = Graph.find_user(id or Graph.id_at(index) or '\n')
  return user and user.index == index and user or setmetatable({index = index, record = ''}, USER)
end

-- A direct member has the team through a group of their own. It has no key and no count, and its name can be no id.
local OWN = '\1'
Graph.AFTER_OWN_GROUPS = '\2'

function Graph.own_group(id)
  return OWN .. id
end

-- The id of the user whose own group this is, if it is one.
function Graph.owner_of(group)
  return string.sub(group, 1, 1) == OWN and string.sub(group, 2) or nil
end

-- All the groups through which the user may have teams.
function Graph.grantees(user)
  if not user.id or Tenant.number('direct') == 0 then return user.groups end
  if not user.grantees then
    local grantees = {}
    for i, group in ipairs(user.groups) do grantees[i] = group end
    grantees[#grantees + 1] = Graph.own_group(user.id)
    user.grantees = grantees
  end
  return user.grantees
end

function Graph.is_member(user, group)
  if Graph.owner_of(group) then return Graph.owner_of(group) == user.id end
  -- A few searches of a long record cost less than parsing it.
  user.searches = (user.searches or 0) + 1
  if user.searches > 20 or rawget(user, 'member_of') then return user.member_of[group] ~= nil end
  return Graph.locate_group(user.record, group) ~= nil
end

-- GRANTS holds edges "<kind>\n<from>\n<to>" in lexical order. The kinds:
Graph.READS = 'g' -- group -> team
Graph.READ_BY = 't' -- team -> group
Graph.WRITES = 'w' -- group -> team, beside READS or REVOKING
Graph.REVOKING = 'x' -- group -> team: no longer granted, but some of its members still have their bit

function Graph.edge(kind, from, to)
  return kind .. '\n' .. from .. '\n' .. to
end

function Graph.has_edge(kind, from, to)
  Budget.spend(2)
  return call('ZSCORE', Tenant.GRANTS, Graph.edge(kind, from, to)) ~= false
end

-- Where the edges lead, in byte order. Optional: at `most` so many, only those `after` one name and `up_to` another.
function Graph.edges_from(kind, from, most, after, up_to)
  local start = Graph.edge(kind, from, '')
  local first, last = '(' .. start .. (after or ''), '[' .. start .. (up_to or '\255')
  local found = call('ZRANGE', Tenant.GRANTS, first, last, 'BYLEX', 'LIMIT', 0, most or -1)
  for i, member in ipairs(found) do found[i] = string.sub(member, #start + 1) end
  Budget.spend(3 + #found)
  return found
end

-- Whole edges, to those names after `after` that start with `prefix`. Optional: only those `up_to` one name.
function Graph.edges_with_prefix(kind, from, prefix, after, most, up_to)
  local start = Graph.edge(kind, from, '')
  local first, last = after == '' and '[' .. start .. prefix or '(' .. start .. after, up_to or prefix .. '\255'
  local found = call('ZRANGE', Tenant.GRANTS, first, '[' .. start .. last, 'BYLEX',
    'LIMIT', '0', string.format('%d', most)) -- quicker than Redis's own conversion
  Budget.spend(4 + #found / 2)
  return found
end

function Graph.end_of(edge)
  return string.match(edge, '^.\n[^\n]+\n(.+)')
end

function Graph.count_edges(kind, from)
  Budget.spend(3)
  return call('ZLEXCOUNT', Tenant.GRANTS, '(' .. Graph.edge(kind, from, ''), '(' .. Graph.edge(kind, from, '\255'))
end

-- The next edges of a kind, from anywhere, each as {from, to}. Pass the last of one page to get the next.
function Graph.page_of_edges(kind, most, after)
  local first = after and Graph.edge(kind, after[1], after[2]) or kind
  local found = call('ZRANGE', Tenant.GRANTS, '(' .. first, '(' .. kind .. '\11', 'BYLEX', 'LIMIT', 0, most)
  for i, member in ipairs(found) do found[i] = {string.match(member, '\n(.+)\n(.+)')} end
  Budget.spend(3 + #found)
  return found
end

-- The first team after `team` in byte order that is granted to anyone. Pass '' for the very first.
function Graph.next_team(team)
  local grant = Graph.page_of_edges(Graph.READ_BY, 1, {team, '\255'})[1]
  return grant and grant[1]
end

-- A team's or group's key counts only while the graph knows it. Otherwise it may be left from an earlier epoch.
function Graph.is_granted(team)
  return Tenant.record and Graph.edges_from(Graph.READ_BY, team, 1)[1] ~= nil
end

function Graph.has_members(group)
  return call('HEXISTS', Tenant.GROUPS, group) == 1
end

local function first_granted(kind, groups, team)
  for first = 1, #groups, 200 do
    local edges = {}
    for i = first, math.min(first + 199, #groups) do edges[#edges + 1] = Graph.edge(kind, groups[i], team) end
    Budget.spend(3 + #edges)
    for i, score in ipairs(call('ZMSCORE', Tenant.GRANTS, unpack(edges))) do
      if score then return groups[first + i - 1] end
    end
  end
end

-- One of the user's groups that READS or WRITES the team, or nil. It tries `hint` first, and then goes through the
-- user's groups or the team's, whichever are fewer.
function Graph.route(user, kind, team, hint)
  if hint and Graph.is_member(user, hint) and Graph.has_edge(kind, hint, team) then return hint end
  local count = #user.record > 200 and Graph.count_edges(Graph.READ_BY, team)
  if not count or count > 20 and count > #user.groups then return first_granted(kind, Graph.grantees(user), team) end
  local after
  repeat
    local groups, shared = Graph.edges_from(Graph.READ_BY, team, 200, after), {}
    for _, group in ipairs(groups) do shared[#shared + 1] = Graph.is_member(user, group) and group or nil end
    after = groups[200]
    local group = kind == Graph.READS and shared[1] or first_granted(kind, shared, team)
    if group then return group end
  until not after
end

return Graph
