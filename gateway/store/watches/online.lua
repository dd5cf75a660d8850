-- args.queries holds {team, indexes, whether they must also write it}.
-- Returns for each the {index, id} of those who read the team and are online.
local Attachment = include('presence/attachment')
local Bits = include('bits')
local Graph = include('access/graph')
local Indexes = include('indexes')

Attachment.require()
local ONLINE, answers = key('online-users'), {}
for i, query in ipairs(args.queries) do
  local team, indexes, found = query[1], query[2], {}
  local online = Graph.is_granted(team) and Bits.where(indexes, Bits.read(ONLINE, indexes), 1) or {}
  for _, index in ipairs(Bits.where(online, Indexes.read(key('teams', team), online), 1)) do
    local id = Graph.id_at(index)
    if id and query[3] then
      id = include('access/rights').route(Graph.user_at(index, id), Graph.WRITES, team) and id
    end
    found[#found + 1] = id and {index, id} or nil
  end
  answers[i] = found
end
return reply(answers)
