-- The indexes of args.users, as many as the budget allows, and their positions there.
-- Also returns how many users it has dealt with. Unless it may `create` them, it passes over unknown ones.
local Budget = include('budget')
local Graph = include('access/graph')
local Tenant = include('tenant')
local Users = {}

function Users.index(create)
  local indexes, positions = {}, {}
  if create then Tenant.create() end
  for i, id in ipairs(args.users) do
    local user = create and Graph.find_or_create_user(id) or Graph.find_user(id)
    if user then indexes[#indexes + 1], positions[#positions + 1] = user.index, i end
    if Budget.is_spent() then return indexes, positions, i end
  end
  return indexes, positions, #args.users
end

return Users
