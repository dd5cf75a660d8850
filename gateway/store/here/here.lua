-- The tabs that have entered each team. A team's hash maps "<user>\n<tab>" to
-- "<attachment>\n<visit>\n<the tab as JSON>", where a visit names one socket's stay.
-- Each attachment has a set of its entries, so that they can be removed with it.
local Budget = include('budget')
local Tenant = include('tenant')
local Here = {}

local changes = {}

function Here.key(team)
  return key('here', team)
end

function Here.parse(entry)
  if entry then return string.match(entry, '^([^\n]*)\n([^\n]*)\n(.*)$') end
end

-- The attachment, visit and JSON of a tab's entry, if it has one.
function Here.find(team, tab)
  Budget.spend(5)
  return Here.parse(call('HGET', Here.key(team), tab))
end

-- `previous` is that of the entry which this replaces.
function Here.put(team, tab, attachment, visit, json, previous)
  call('HSET', Here.key(team), tab, attachment .. '\n' .. visit .. '\n' .. json)
  if attachment ~= previous then
    if previous then call('SREM', key('attachment-here', previous), team .. '\n' .. tab) end
    call('SADD', key('attachment-here', attachment), team .. '\n' .. tab)
  end
  changes[#changes + 1] = {team, tab, json}
end

function Here.remove(team, tab, attachment)
  call('HDEL', Here.key(team), tab)
  call('SREM', key('attachment-here', attachment), team .. '\n' .. tab)
  changes[#changes + 1] = {team, tab, ''}
end

-- Tells the nodes what this script has put and removed.
function Here.announce()
  if #changes > 0 then Tenant.emit('here', args.server, changes) end
  changes = {}
end

-- Removes some of an attachment's entries. Returns whether none is left.
function Here.release(attachment)
  local held = call('SPOP', key('attachment-here', attachment), 200)
  for _, member in ipairs(held) do
    local team, tab = string.match(member, '^([^\n]*)\n(.*)$')
    if Here.find(team, tab) == attachment then Here.remove(team, tab, attachment) end
  end
  Here.announce()
  return #held < 200
end

return Here
