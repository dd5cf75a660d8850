-- A node's attachment to a tenant, named "<node>.<number>". It has a bitmap of its online users.
local Tenant = include('tenant')
local Attachment = {}

Attachment.KEY = key('attachments')

function Attachment.node_of(attachment)
  return string.match(attachment, '^[^.]*')
end

-- Refuses an attachment that was cleared away, or that knows of writes which Redis has lost.
function Attachment.require()
  local attachment, record = args.attachment, Tenant.record
  if record then -- these fields spare a connect the reading of the whole record
    local change, direct, most_sockets = unpack(call('HMGET', Tenant.KEY, 'change', 'direct', 'most_sockets'))
    record.change, record.direct, record.most_sockets = change, direct or 0, most_sockets
  end
  if not record or call('HGET', Attachment.KEY, attachment.name) ~= 'live'
    or record.seq < attachment.seq
    or record.change ~= attachment.change and include('access/history').is_lost(attachment.change) then
    refuse('DETACHED', 'Redis no longer has the state that this node was following.')
  end
  return key('attachment-users', attachment.name)
end

return Attachment
