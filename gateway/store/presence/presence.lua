-- The tenant's online bitmap is the OR of its attachments' bitmaps.
-- A draining node moves its users to the attachment "<node>.away", which has no sockets. It keeps them online until
-- they connect again, or until the node's lease ends.
local Attachment = include('presence/attachment')
local Bits = include('bits')
local Tenant = include('tenant')
local Presence = {}

local ONLINE = key('online-users')

local function announce(kind, ids)
  if #ids == 0 then return end
  local Events = include('events/events')
  for _, users in ipairs(Events.user_lists(ids)) do Events.record(kind, '{"users":' .. users .. '}') end
  Tenant.emit('presence', ids)
end

local function is_away(attachment)
  return string.sub(attachment, -5) == '.away'
end

-- Those of the indexes whose bit in the attachment is clear.
local function not_in(attachment, indexes)
  return Bits.where(indexes, Bits.read(key('attachment-users', attachment), indexes), 0)
end

-- The nodes on which the user with that index has a socket.
function Presence.nodes_of(index)
  local nodes = {}
  for _, attachment in ipairs(call('HKEYS', Attachment.KEY)) do
    local is_here = not is_away(attachment) and #not_in(attachment, {index}) == 0
    if is_here then nodes[Attachment.node_of(attachment)] = true end
  end
  return list_of(nodes)
end

-- Those of the indexes whose users are offline, or only away.
function Presence.without_socket(indexes)
  local attachments, with_sockets = call('HKEYS', Attachment.KEY), {}
  for _, attachment in ipairs(attachments) do
    if not is_away(attachment) then with_sockets[#with_sockets + 1] = attachment end
  end
  if #with_sockets == #attachments then return Bits.where(indexes, Bits.read(ONLINE, indexes), 0) end
  for _, attachment in ipairs(with_sockets) do indexes = not_in(attachment, indexes) end
  return indexes
end

-- `ids` are those of the users with these indexes.
function Presence.arrive(attachment, indexes, ids)
  if #indexes == 0 then return end
  Bits.write(key('attachment-users', attachment), indexes, '1')
  local was_online = Bits.write(ONLINE, indexes, '1')
  local came = Bits.where(ids, was_online, 0)
  announce('online', came)
  if #came == #ids then return end
  local perhaps_away = Bits.where(indexes, was_online, 1)
  for _, other in ipairs(call('HKEYS', Attachment.KEY)) do
    if is_away(other) then Bits.write(key('attachment-users', other), perhaps_away, '0') end
  end
end

function Presence.release(attachment, indexes, is_draining)
  if #indexes == 0 then return end
  local was_here = Bits.write(key('attachment-users', attachment), indexes, '0')
  if is_draining then
    local away = Attachment.node_of(attachment) .. '.away'
    call('HSET', Attachment.KEY, away, 'away')
    return Bits.write(key('attachment-users', away), Bits.where(indexes, was_here, 1), '1')
  end
  for _, other in ipairs(call('HKEYS', Attachment.KEY)) do
    if other ~= attachment and #indexes > 0 then indexes = not_in(other, indexes) end
  end
  local went = Bits.where(indexes, Bits.write(ONLINE, indexes, '0'), 1)
  if #went > 0 then announce('offline', include('access/graph').ids_at(went)) end
end

return Presence
