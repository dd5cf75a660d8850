-- Up to args.limit of the users under a key, from the index args.from: {users, next}.
local Graph = include('access/graph')
local Indexes = include('indexes')
local Page = {}

function Page.of(name)
  local indexes, page = Indexes.list(name, args.from, args.limit + 1), {}
  if #indexes > args.limit then page.next = tostring(table.remove(indexes)) end
  page.users = Graph.ids_at(indexes)
  return page
end

return Page
