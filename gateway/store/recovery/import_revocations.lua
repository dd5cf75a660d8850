-- Takes over the revocations of format 1 that have these args.hashes.
local Revocations = include('tenants/revocations')

for _, hash in ipairs(args.hashes) do Revocations.import(hash) end
return reply(true)
