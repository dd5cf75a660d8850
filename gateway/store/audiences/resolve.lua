-- Finds the readers of args.teams, for as many of them as its budget allows. The team '' is everyone.
-- args.online  if true, only the tenant's online users;  args.attachment  else, if given, only its users
-- Returns per team what `intersect` gives.
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Resolver = include('audiences/resolver')
local Tenant = include('tenant')

local among = args.attachment and Attachment.require()
if not args.attachment then Tenant.refuse_if_stale() end
if args.online then among = key('online-users') end

local function resolve(team)
  local readers = key('teams', team)
  if team == '' and Tenant.record then
    if not among then Indexes.fill(Resolver.SCRATCH) end
    readers = among or Resolver.SCRATCH
  elseif not Graph.is_granted(team) then
    return {{}}
  end
  return Resolver.intersect(readers, among)
end

local resolved = {}
for i, team in ipairs(args.teams) do
  resolved[i] = resolve(team)
  if Budget.is_spent() then break end
end
call('DEL', Resolver.SCRATCH)
return resolved
