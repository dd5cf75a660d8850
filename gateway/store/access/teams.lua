-- The teams' sets of readers. Every change to one is noted as a delta.
local Budget = include('budget')
local Deltas = include('access/deltas')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Tenant = include('tenant')
local Teams = {}

local changed = {}

-- `team_turnover` lets a verify know that no team came or went while it counted them.
local function count_teams(change)
  Tenant.save({teams = Tenant.number('teams') + change, team_turnover = Tenant.number('team_turnover') + 1})
end

local function delta(kind, team, who)
  changed[team] = changed[team] or #who > 0 or nil
  Deltas.add(kind, team, who)
end

-- Call it before adding a grant to the graph.
function Teams.open(team)
  if Graph.is_granted(team) then return end
  call('UNLINK', key('teams', team)) -- it may be left from an earlier epoch
  count_teams(1)
end

-- Call it after taking a grant out of the graph. Returns whether that was the team's last.
function Teams.close_if_ungranted(team)
  if Graph.is_granted(team) then return false end
  delta('lost', team, Indexes.snapshot(key('teams', team)))
  call('UNLINK', key('teams', team))
  count_teams(-1)
  return true
end

function Teams.add(team, indexes, write)
  delta('gained', team, Indexes.add(key('teams', team), indexes))
  if write then Deltas.add('writable', team, indexes) end
end

function Teams.remove(team, indexes)
  local lost = Indexes.remove(key('teams', team), indexes)
  delta('lost', team, lost)
  if #lost < #indexes then Deltas.add('absent', team, indexes) end
end

-- Tells the nodes to drop the group's members whose bit is missing, as after an eviction. Call it before a revoke.
function Teams.note_absent(team, group)
  if not Graph.has_members(group) then return end
  Deltas.add('absent', team, Indexes.difference(key('members', group), key('teams', team)))
end

function Teams.add_group(team, group)
  delta('gained', team, Indexes.difference(key('members', group), key('teams', team)))
  Indexes.merge(key('teams', team), key('members', group))
end

-- Clears the bit of those users to whom no grant leads any more.
function Teams.recheck(team, users)
  local lost, kept = {}, {}
  for _, user in ipairs(users) do
    -- A user who leaves many groups at once may meet the same team in each.
    user.rechecked = user.rechecked or {}
    if not user.rechecked[team] then table.insert(Graph.route(user, Graph.READS, team) and kept or lost, user.index) end
    user.rechecked[team] = true
  end
  if #lost > 0 then Teams.remove(team, lost) end
  Deltas.add('rerouted', team, kept)
end

-- Rechecks all of the team's readers at once, against the union of its groups, if that is quicker than rechecking
-- `user_count` users one by one. Returns whether it did.
function Teams.recheck_all(team, user_count)
  if Graph.count_edges(Graph.READ_BY, team) >= math.min(100, user_count) then return false end
  local groups, cost = Graph.edges_from(Graph.READ_BY, team), 0
  for _, group in ipairs(groups) do
    local name, owner = key('members', group), Graph.owner_of(group)
    cost = cost + (owner and call('HSTRLEN', Tenant.USERS, owner) / 500
      or Indexes.is_sparse(name) and call('SCARD', name) or call('STRLEN', name) / 500)
  end
  if cost > 8000 then return false end

  local name, entitled = key('teams', team), key('scratch')
  for _, group in ipairs(groups) do
    local user = Graph.owner_of(group) and Graph.find_user(Graph.owner_of(group))
    if user then Indexes.add(entitled, {user.index}) end
    if Graph.has_members(group) then Indexes.merge(entitled, key('members', group)) end
  end
  local lost = Indexes.difference(name, entitled)
  if type(lost) == 'table' then Indexes.remove(name, lost) else Indexes.keep_only(name, entitled) end
  delta('lost', team, lost)
  call('DEL', entitled)
  return true
end

-- Gives small teams their smaller form: those that this script changed, and a few from when the tenant was smaller.
function Teams.compact()
  if Tenant.number('users') < Indexes.DENSE_TENANT then return end
  for team in pairs(changed) do
    if not Budget.is_spent() then Indexes.make_sparse_if_small(key('teams', team)) end
  end
  -- `compacted` is the last team that was looked at, or a newline once all have been.
  while Tenant.record.compacted ~= '\n' and not Budget.is_spent(-1500) do
    local team = Graph.next_team(Tenant.record.compacted or '')
    if team then Indexes.make_sparse_if_small(key('teams', team)) end
    Budget.spend(10)
    Tenant.save({compacted = team or '\n'})
  end
end

return Teams
