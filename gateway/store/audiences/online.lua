-- Up to args.limit of the online readers of args.team, from the index args.from, as `OnlinePage`.
local Graph = include('access/graph')
local Online = include('audiences/online_readers')
local Page = include('audiences/page')
local Tenant = include('tenant')

Tenant.refuse_if_stale()
if not Graph.is_granted(args.team) then return reply({users = {}}) end
local page = Page.of(Online.readers(args.team))
call('DEL', Online.SCRATCH)
return reply(page)
