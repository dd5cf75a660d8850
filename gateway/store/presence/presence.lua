-- The tenant's online bitmap is the OR of its attachments' bitmaps.
local Attachment = include('presence/attachment')
local Events = include('events/events')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Tenant = include('tenant')
local Presence = {}

Presence.ONLINE = key('online-users')

function Presence.announce(kind, ids)
  if #ids == 0 then return end
  Events.record(kind, cjson.encode({users = ids}))
  Tenant.emit('presence', ids)
end

-- The nodes through which the user with that index is online.
function Presence.nodes_of(index)
  local nodes = {}
  for _, attachment in ipairs(call('HKEYS', Attachment.KEY)) do
    if Indexes.read_bits(key('attachment-users', attachment), {index})[1] == 1 then
      nodes[string.match(attachment, '^[^.]*')] = true
    end
  end
  return list_of(nodes)
end

function Presence.release(attachment, indexes)
  if #indexes == 0 then return end
  Indexes.write_bits(key('attachment-users', attachment), indexes, '0')
  for _, other in ipairs(call('HKEYS', Attachment.KEY)) do
    if other ~= attachment and #indexes > 0 then
      indexes = Indexes.where(indexes, Indexes.read_bits(key('attachment-users', other), indexes), 0)
    end
  end
  local offline = Indexes.where(indexes, Indexes.write_bits(Presence.ONLINE, indexes, '0'), 1)
  Presence.announce('offline', Graph.ids_at(offline))
end

return Presence
