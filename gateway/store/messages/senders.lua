-- What a client may do, judged in the same step as doing it.
-- args.rate  {how many such actions a user may do, in how many ms, as text}
local Budget = include('budget')
local Graph = include('access/graph')
local Revocations = include('tenants/revocations')
local Rights = include('access/rights')
local Senders = {}

-- Redis takes longer to turn a number into text than to run most commands.
local NOW = string.format('%d', now)
local NO_ROUTES = {}
local ACTIONS = {send = 'sends', live = 'live-only sends', typing = 'typing notices'}

local function refusal(code, text, wait_ms)
  return {refusal = {code, text}, wait_ms = wait_ms}
end

-- A sliding window over the times of the user's latest actions. Returns a refusal if this is one too many.
local function count_action(id, action)
  local times, count, window = key('rate', redis.sha1hex(action .. id)), args.rate[1], args.rate[2]
  local length = call('LPUSH', times, NOW)
  local wait = length > count and call('LINDEX', times, string.format('%d', count)) + window - now or 0
  if wait > 0 then
    call('LPOP', times)
    return refusal('rate_limited', string.format('The limit on %s is %d in %g s. Try again in %.1f s.',
      ACTIONS[action], count, window / 1000, math.ceil(wait / 100) / 10), wait)
  end
  if length > count + 20 then call('LTRIM', times, 0, count - 1) end
  call('PEXPIRE', times, window)
end

-- `sender` is {id, their token's iat, whether this action is still to be counted}, and perhaps `routes`.
-- Returns a verdict, or nil and the user if they may. The verdict is a `refusal`; or, if the search is too long for one
-- call, the `routes` so far: the groups that lead to the first teams, which take the next call one lookup each.
function Senders.check(sender, action, teams)
  local id, issued_at, counts, hints = sender[1], sender[2], sender[3], sender[4] or NO_ROUTES
  Budget.spend(20)
  local verdict = Revocations.refuses(id, issued_at) and refusal('forbidden', 'The token was revoked.')
  local user = not verdict and Graph.find_user(id)
  verdict = verdict or user and counts and count_action(id, action)
  if verdict then return verdict end

  local routes, kind = {}, action == 'typing' and Graph.READS or Graph.WRITES
  for i, team in ipairs(teams) do
    if i > #hints + 1 and Budget.is_spent(8000) then return {routes = routes} end
    routes[i] = user and Rights.route(user, kind, team, hints[i])
    if not routes[i] then
      local verb = kind == Graph.WRITES and 'write to' or 'read'
      return refusal('forbidden', 'You may not ' .. verb .. ' every team you named.')
    end
  end
  return nil, user
end

return Senders
