-- The next grants after args.after, which is {group, team}: those of groups, or with args.direct those of users' own.
-- Returns {group or user, team, write} for each.
local Graph = include('access/graph')
local Tenant = include('tenant')

local after = args.after or {args.direct and '' or Graph.AFTER_OWN_GROUPS, ''}
if args.direct then after[1] = Graph.own_group(after[1]) end
local grants = {}
for _, grant in ipairs(Tenant.record and Graph.page_of_edges(Graph.READS, 1000, after) or {}) do
  local group, team = unpack(grant)
  if args.direct and not Graph.owner_of(group) then break end
  grants[#grants + 1] = {Graph.owner_of(group) or group, team, Graph.has_edge(Graph.WRITES, group, team)}
end
return reply(grants)
