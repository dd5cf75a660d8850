-- Checks an attachment and, given args.marker, shows it the present moment among the tenant's events.
local Attachment = include('presence/attachment')
local Tenant = include('tenant')

Attachment.require()
if args.marker then Tenant.emit('marker', args.attachment.name, args.marker) end
return reply(true)
