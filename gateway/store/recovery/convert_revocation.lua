-- Moves a revocation of format 1, the key named by args.hash, into the sorted set of tenants/revocations.lua.
local Revocations = include('tenants/revocations')

local refused_until = call('GETDEL', key('revoked', args.hash))
local kind = args.hash == redis.sha1hex(hash_tag) and 'erased' or 'disconnected'
if refused_until then call('ZADD', key('revoked'), 'GT', refused_until * 1000000, kind .. ' ' .. args.hash) end
Revocations.note_newest()
return reply(true)
