-- What a client may do, judged in the same step as doing it.
-- args.rate  {how many such actions a user may do, in how many ms, as text}
-- args.listen_only  the team of a typing notice takes them only from its writers
local Budget = include('budget')
local Tenant = include('tenant')
local Senders = {}

local function refusal(code, text, wait_ms)
  return {refusal = {code, text}, wait_ms = wait_ms}
end

-- A sliding window over the times of the user's latest actions. Returns a refusal if this is one too many.
local function count_action(id, action)
  local times, count, window = key('rate', redis.sha1hex(action .. id)), args.rate[1], args.rate[2]
  local length = call('LPUSH', times, string.format('%d', now)) -- quicker than Redis's own conversion
  local wait = length > count and call('LINDEX', times, string.format('%d', count)) + window - now or 0
  if wait > 0 then
    call('LPOP', times)
    local what = ({send = 'sends', live = 'live-only sends', typing = 'typing notices'})[action]
    return refusal('rate_limited', string.format('The limit on %s is %d in %g s. Try again in %.1f s.',
      what, count, window / 1000, math.ceil(wait / 100) / 10), wait)
  end
  if length > count + 20 then call('LTRIM', times, 0, count - 1) end
  call('PEXPIRE', times, window)
end

-- For an action that was counted, and then refused for the tenant's quota. Its sender will repeat it.
function Senders.uncount(id, action)
  call('LPOP', key('rate', redis.sha1hex(action .. id)))
end

-- Proves the usual case without loading `Rights`, which alone takes longer: the user is in few groups, one of them
-- writes the team, and no change of access is unfinished. It reads a record and edges as access/graph.lua writes them.
local function plainly_writes(id, record, team)
  if #record > 200 or Tenant.record.unfinished and include('access/unfinished').any() then return false end
  if Tenant.record.unfinished then call('HDEL', Tenant.KEY, 'unfinished') end
  local edges = {'w\n\1' .. id .. '\n' .. team}
  for group in string.gmatch(record, '\n([^\n]+)') do edges[#edges + 1] = 'w\n' .. group .. '\n' .. team end
  local scores = call('ZMSCORE', Tenant.GRANTS, unpack(edges))
  for i = 1, #scores do
    if scores[i] then return true end
  end
end

-- `sender` is {id, their token's iat, the teams, whether this action is still to be counted}, and perhaps `routes`.
-- Returns nil if they may. Otherwise it returns a `refusal`; or, if the search is too long for one call, the `routes`
-- so far: the groups that lead to the first teams, which take the next call one lookup each.
function Senders.check(sender, action)
  local id, issued_at, teams, counts, hints = unpack(sender)
  Budget.spend(20)
  local may_be_revoked = not Tenant.record or issued_at <= Tenant.number('revoked')
  if may_be_revoked and include('tenants/revocations').check(id, issued_at) then
    return refusal('forbidden', 'The token was revoked.')
  end
  local record = Tenant.record and call('HGET', Tenant.USERS, id)
  local verdict = record and counts and count_action(id, action)
  if verdict then return verdict end
  if record and #teams == 1 and plainly_writes(id, record, teams[1]) then return nil end

  local Graph, Rights = include('access/graph'), include('access/rights')
  local user, routes = record and Graph.user_of(id, record), {}
  local kind = action == 'typing' and not args.listen_only and Graph.READS or Graph.WRITES
  hints = hints or {}
  for i, team in ipairs(teams) do
    if i > #hints + 1 and Budget.is_spent(8000) then return {routes = routes} end
    routes[i] = user and Rights.route(user, kind, team, hints[i])
    if not routes[i] then
      local verb = kind == Graph.WRITES and 'write to' or 'read'
      return refusal('forbidden', 'You may not ' .. verb .. ' every team you named.')
    end
  end
end

return Senders
