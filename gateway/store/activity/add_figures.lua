-- Adds what a process has counted to the figures of args.day, unless the tenant has left args.epoch since.
-- args.teams  each as {team, its durable messages, the ids of the users who sent any}
-- args.usage  amounts by name;  args.raw  runs of raw messages, each as `Usage.unreported` takes it
-- A day has a sorted set of the teams by their messages, and for each team a HyperLogLog of its senders' indexes.
local Days = include('activity/days')
local Once = include('once')
local Tenant = include('tenant')
local Usage = include('quotas/usage')

-- A day's set is cut back only at twice its size, so that a team which gets busy late has time to pass others.
local TEAMS_KEPT = 1000

local function add_senders(team, ids)
  local name, indexes = Days.key('team-senders', args.day, team), {}
  for _, record in ipairs(call('HMGET', Tenant.USERS, unpack(ids))) do
    indexes[#indexes + 1] = record and string.match(record, '^%d+') or nil
  end
  if #indexes > 0 and call('PFADD', name, unpack(indexes)) == 1 then Days.expire_with(args.day, name) end
end

local function add_teams()
  local scores = Days.key('team-messages', args.day)
  for _, counted in ipairs(args.teams) do
    call('ZINCRBY', scores, string.format('%d', counted[2]), counted[1])
    if #counted[3] > 0 then add_senders(counted[1], counted[3]) end
  end
  local excess = call('ZCARD', scores) - TEAMS_KEPT
  local dropped = excess > TEAMS_KEPT and call('ZPOPMIN', scores, math.min(excess, 2 * TEAMS_KEPT)) or {}
  for i = 1, #dropped, 2 do call('UNLINK', Days.key('team-senders', args.day, dropped[i])) end
  Days.expire_with(args.day, scores)
end

if not Tenant.record or Tenant.record.epoch ~= args.epoch then return reply(true) end
return Once.run(function()
  if args.teams and #args.teams > 0 then add_teams() end
  local amounts = args.usage or {messages = 0}
  for _, run in ipairs(args.raw or {}) do amounts.messages = amounts.messages + Usage.unreported(unpack(run)) end
  Usage.add(args.day, amounts)
  return true
end)
