-- Clears away a slice of the attachments of args.node. Returns true once none is left.
-- args.before    only those with a lower number, so that a call that arrives late spares the node's later ones
-- args.draining  its users stay online, as away
-- args.lease_end  of a dead node, in ms. Its sockets count as open until then.
local Attachment = include('presence/attachment')
local Budget = include('budget')
local Here = include('here/here')
local History = include('access/history')
local Indexes = include('indexes')
local Presence = include('presence/presence')
local Tenant = include('tenant')

if not Tenant.record then return reply(true) end
for _, attachment in ipairs(call('HKEYS', Attachment.KEY)) do
  local number = tonumber(string.match(attachment, '%.(%d+)$'))
  if Attachment.node_of(attachment) == args.node and (not args.before or number and number < args.before) then
    -- The node may be alive after all. It must not resolve against a bitmap that is being emptied.
    if call('HGET', Attachment.KEY, attachment) == 'live' then
      call('HSET', Attachment.KEY, attachment, 'clearing')
      Tenant.emit('restart', attachment)
    end
    include('quotas/sockets').remove(attachment, args.before and now or args.lease_end)
    if not Here.release(attachment) then return reply(false) end
    local indexes = Indexes.list(key('attachment-users', attachment), 0, 500)
    Presence.release(attachment, indexes, args.draining)
    if #indexes == 500 then return reply(false) end
    call('UNLINK', key('attachment-users', attachment))
    call('HDEL', Attachment.KEY, attachment)
    History.tell_witnesses() -- what only this attachment has heard must not be forgotten with it
    if Budget.is_spent() then return reply(false) end
  end
end
return reply(true)
