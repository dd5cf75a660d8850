-- Runs `operation` unless this call has run already, and returns its packed reply either way. So a retry never
-- repeats a write, and an attempt that was stuck in the network cannot undo what followed its retry.
-- args.caller names one sequence of calls, and args.call counts them.
local Once = {}

local LASTING, SECONDS = key('last-call'), 900

local function run(operation)
  if args.claim then return include('claims/claim').run(operation) end
  return operation()
end

-- An expiring key can be evicted, so the numbers of the calls that change access are also kept in a hash without
-- expiry, as "<call> <time>". Each new caller drops a few that are too old, which bounds the hash.
local function record_lasting(is_new_caller)
  local sample = is_new_caller and call('HRANDFIELD', LASTING, 4, 'WITHVALUES') or {}
  for i = 1, #sample, 2 do
    if tonumber(string.match(sample[i + 1], '%d+$')) < now - SECONDS * 1000 then call('HDEL', LASTING, sample[i]) end
  end
  call('HSET', LASTING, args.caller, string.format('%d %d', args.call, now))
end

function Once.run(operation, lasting)
  local memory = key('last-call', args.caller)
  local last = call('HMGET', memory, 'call', 'reply')
  if last[1] and tonumber(last[1]) > args.call then refuse('TRYAGAIN', 'A later call overtook this one.') end
  if tonumber(last[1]) == args.call then return last[2] end
  local recorded = lasting and call('HGET', LASTING, args.caller)
  if recorded and tonumber(string.match(recorded, '^%d+')) >= args.call then
    refuse('TRYAGAIN', 'This call has run already, and Redis has evicted its reply.')
  end

  local answer = reply(run(operation))
  if lasting then record_lasting(not recorded) end
  call('HSET', memory, 'call', args.call, 'reply', answer)
  call('EXPIRE', memory, SECONDS)
  return answer
end

return Once
