-- A node's attachment to a tenant, named "<node>.<number>". It has a bitmap of its online users.
local History = include('access/history')
local Tenant = include('tenant')
local Attachment = {}

Attachment.KEY = key('attachments')

function Attachment.node_of(attachment)
  return string.match(attachment, '^[^.]*')
end

-- Refuses an attachment that was cleared away, or that knows of writes which Redis has lost.
function Attachment.require()
  local attachment = args.attachment
  if not Tenant.record or call('HGET', Attachment.KEY, attachment.name) ~= 'live'
    or Tenant.number('seq') < attachment.seq or History.is_lost(attachment.change) then
    refuse('DETACHED', 'Redis no longer has the state that this node was following.')
  end
  return key('attachment-users', attachment.name)
end

return Attachment
