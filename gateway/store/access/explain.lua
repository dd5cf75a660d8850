-- What the graph and the bitmap say about args.user and args.team, as `_Facts`.
-- args.most  how many of the team's groups to list
local Graph = include('access/graph')
local Rights = include('access/rights')
local Tenant = include('tenant')

local function granted(kind, groups)
  local edges, found = {}, {}
  for i, group in ipairs(groups) do edges[i] = Graph.edge(kind, group, args.team) end
  for i, score in ipairs(call_sliced('ZMSCORE', Tenant.GRANTS, edges)) do
    if score then found[#found + 1] = groups[i] end
  end
  return found
end

local user = Graph.find_user(args.user)
local through = granted(Graph.READS, user and user.groups or {})
local own = Graph.own_group(args.user)
return reply({
  known = user ~= nil,
  groups = user and user.groups or {},
  through = through,
  writing = granted(Graph.WRITES, through),
  granted_to = Tenant.record and Graph.edges_from(Graph.READ_BY, args.team, args.most, Graph.AFTER_OWN_GROUPS) or {},
  granted = Graph.is_granted(args.team) or false,
  direct = user ~= nil and Graph.has_edge(Graph.READS, own, args.team),
  writes_directly = user ~= nil and Graph.has_edge(Graph.WRITES, own, args.team),
  writes = user ~= nil and Rights.route(user, Graph.WRITES, args.team) ~= nil,
  listed = user ~= nil and Rights.is_reader(user, args.team),
  stale = Tenant.record ~= nil and Tenant.is_stale(),
})
