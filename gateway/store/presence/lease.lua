-- The leases of all nodes. One that has run out gets the negative of its end as its score, and can never be renewed.
-- args.op  'take', 'renew' or 'end' the lease of args.node for args.ms; 'list' only looks
-- args.expire  whether to declare overdue leases dead
-- Returns {whether args.node holds a lease, living nodes, dead nodes each with the end of its lease}.
local LEASES = key('leases')
local held = args.op == 'take' or args.op == 'renew' and (tonumber(call('ZSCORE', LEASES, args.node)) or 0) > 0
if held or args.op == 'end' then call('ZADD', LEASES, now + args.ms, args.node) end
if args.expire then
  local overdue = call('ZRANGE', LEASES, '(0', now, 'BYSCORE', 'WITHSCORES')
  for i = 1, #overdue, 2 do call('ZADD', LEASES, '-' .. overdue[i + 1], overdue[i]) end
end
local dead, scored = {}, call('ZRANGE', LEASES, '-inf', 0, 'BYSCORE', 'WITHSCORES')
for i = 1, #scored, 2 do dead[#dead + 1] = {scored[i], math.abs(scored[i + 1])} end
return reply({held, call('ZRANGE', LEASES, '(0', '+inf', 'BYSCORE'), dead})
