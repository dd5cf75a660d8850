-- Changes of access that take several calls. Their progress is kept in Redis, so that anyone can finish them.
local Budget = include('budget')
local Unfinished = {}

-- A REVOKING edge -> the next index to recheck.
Unfinished.REVOKES = key('revoking')
-- "<group>\n<indexes>" of users who joined or left it -> the last team that was brought up to date.
Unfinished.MEMBERSHIPS = key('settling')

function Unfinished.any()
  return call('EXISTS', Unfinished.REVOKES, Unfinished.MEMBERSHIPS) > 0
end

-- Each as {group, team}.
function Unfinished.revokes()
  local found = call('HKEYS', Unfinished.REVOKES)
  for i, edge in ipairs(found) do found[i] = {string.match(edge, '\n(.+)\n(.+)')} end
  return found
end

-- Each as {field, group, indexes, after}.
function Unfinished.memberships()
  local fields, found = call('HGETALL', Unfinished.MEMBERSHIPS), {}
  for i = 1, #fields, 2 do
    local group, listed = string.match(fields[i], '(.+)\n(.*)')
    local indexes = {}
    for index in string.gmatch(listed, '%d+') do indexes[#indexes + 1] = tonumber(index) end
    found[#found + 1] = {field = fields[i], group = group, indexes = indexes, after = fields[i + 1]}
  end
  Budget.spend(math.min(#fields, 1000))
  return found
end

return Unfinished
