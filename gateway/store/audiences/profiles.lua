-- Looks up args.users, as many as its budget allows, each as `Profile`. Lists up to args.max_teams teams of each.
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Graph = include('access/graph')

if args.attachment then Attachment.require() end

local function teams_of(user)
  if args.max_teams == 0 then return false end
  local teams, work = {}, 0
  for _, group in ipairs(Graph.grantees(user)) do
    local granted = Graph.edges_from(Graph.READS, group, args.max_teams - work + 1)
    work = work + 1 + #granted
    if work > args.max_teams then return false end
    for _, team in ipairs(granted) do teams[#teams + 1] = team end
  end
  return teams
end

local users = {}
for i, id in ipairs(args.users) do
  local user = Graph.find_user(id)
  users[i] = user and {user.index, call('GETBIT', key('online-users'), user.index) == 1, teams_of(user)}
    or {-1, false, {}}
  if Budget.is_spent() then break end
end
return reply(users)
