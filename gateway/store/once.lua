-- Runs `operation` unless this call has run already, and returns its packed reply either way. So a retry never
-- repeats a write, and an attempt that was stuck in the network cannot undo what followed its retry.
-- args.caller names one sequence of calls, and args.call counts them. args.retried has its memory outlast an erasing.
local Once = {}

local SECONDS = '900'

-- An expiring key can be evicted, so the numbers of the calls that change access are also kept in a hash without
-- expiry, as "<call> <time>". Each new caller drops a few that are too old, which bounds the hash.
local function record_lasting(is_new_caller)
  local calls = key('last-call')
  local sample = is_new_caller and call('HRANDFIELD', calls, 4, 'WITHVALUES') or {}
  for i = 1, #sample, 2 do
    if tonumber(string.match(sample[i + 1], '%d+$')) < now - SECONDS * 1000 then call('HDEL', calls, sample[i]) end
  end
  call('HSET', calls, args.caller, string.format('%d %d', args.call, now))
end

function Once.run(operation, lasting)
  local memory = key('last-call', args.caller)
  local last_call, last_reply, was_retried = cmsgpack.unpack(call('GET', memory) or '')
  if last_call == args.call then
    if args.retried then call('SET', memory, cmsgpack.pack(last_call, last_reply, true), 'KEEPTTL') end
    return last_reply
  end
  if last_call and last_call > args.call then refuse('TRYAGAIN', 'A later call overtook this one.') end
  local recorded = lasting and call('HGET', key('last-call'), args.caller)
  if recorded and tonumber(string.match(recorded, '^%d+')) >= args.call then
    refuse('TRYAGAIN', 'This call has run already, and Redis has evicted its reply.')
  end

  local answer
  if args.claim then answer = reply(include('claims/claim').run(operation)) else answer = reply(operation()) end
  if lasting then record_lasting(not recorded) end
  call('SET', memory, cmsgpack.pack(args.call, answer, args.retried or was_retried), 'EX', SECONDS)
  return answer
end

return Once
