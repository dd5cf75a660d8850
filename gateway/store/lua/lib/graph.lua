-- Users, their groups and those groups' teams: the truth from which the team bitmaps are derived.
-- Ids hold no control characters, so a newline separates them.
--include tenant
local IDS_PER_KEY = 128 -- few enough for Redis to pack them

local function ids_key(index)
  return key('user-ids', math.floor(index / IDS_PER_KEY))
end

local function id_at(index)
  return call('HGET', ids_key(index), index % IDS_PER_KEY)
end

-- {id, index, groups}, or nil for a user who was never named.
local function find_user(id)
  local record = tenant and call('HGET', USERS, id)
  if not record then return nil end
  local groups = {}
  for group in string.gmatch(record, '\n([^\n]+)') do groups[#groups + 1] = group end
  spend(3 + #groups / 2)
  return {id = id, index = tonumber(string.match(record, '^%d+')), groups = groups}
end

local function save_user(user)
  spend(2)
  call('HSET', USERS, user.id, user.index .. '\n' .. table.concat(user.groups, '\n'))
end

local function find_or_create_user(id)
  local user = find_user(id)
  if user then return user end
  -- Indexes only count up, so none is ever given to a second user.
  tenant.users = call('HINCRBY', TENANT, 'users', 1)
  user = {id = id, index = tenant.users - 1, groups = {}}
  call('HSET', ids_key(user.index), user.index % IDS_PER_KEY, id)
  spend(4)
  save_user(user)
  return user
end

-- GRANTS holds edges "<kind>\n<from>\n<to>" in lexical order. The kinds:
local READS = 'g'    -- group -> team
local READ_BY = 't'  -- team -> group
local WRITES = 'w'   -- group -> team, beside READS
local REVOKING = 'x' -- group -> team: no longer granted, but some of its members still have their bit

local function edge(kind, from, to)
  return kind .. '\n' .. from .. '\n' .. to
end

local function has_edge(kind, from, to)
  spend(2)
  return call('ZSCORE', GRANTS, edge(kind, from, to)) ~= false
end

local function edges_from(kind, from, most)
  local start = edge(kind, from, '')
  local found = call('ZRANGE', GRANTS, '[' .. start, '(' .. start .. '\255', 'BYLEX', 'LIMIT', 0, most or -1)
  for i, member in ipairs(found) do found[i] = string.sub(member, #start + 1) end
  spend(3 + #found)
  return found
end

-- The first team after `team` in byte order that is granted to anyone. Pass '' for the very first.
local function next_team(team)
  local after = '(' .. edge(READ_BY, team, '\255')
  local member = call('ZRANGE', GRANTS, after, '(' .. READ_BY .. '\11', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and string.match(member, '\n([^\n]+)')
end

-- A team's or group's key counts only while the graph knows it. Otherwise it may be left from an earlier epoch.
local function is_granted(team)
  return tenant and edges_from(READ_BY, team, 1)[1] ~= nil
end

local function has_members(group)
  return call('HEXISTS', GROUPS, group) == 1
end

local function may(user, kind, team)
  for _, group in ipairs(user.groups) do
    if has_edge(kind, group, team) then return true end
  end
  return false
end

-- Gathers the teams of many users' groups, each group once, as a list of {group, teams}.
local function team_gatherer()
  local seen, gathered = {}, {}
  return gathered, function(user)
    for _, group in ipairs(user.groups) do
      if not seen[group] then
        seen[group], gathered[#gathered + 1] = true, {group, edges_from(READS, group)}
      end
    end
  end
end
