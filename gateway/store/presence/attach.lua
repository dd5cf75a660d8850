-- Registers an attachment, after checking that Redis still has all that the node has seen of the tenant.
-- args.attachment  its name
-- args.issued_at   of the newest token that waits, so that revoked tokens cannot bring an erased tenant back.
--                  Visitors have none, and create no tenant.
-- args.witnessed   the states of the tenant that the node knows as a witness
-- args.seen        the state that it had reached, if it was attached before
-- args.nodes       the names that the node has had here;  args.sockets  how many it brings from earlier attachments
-- Returns `AttachResult`, or false if there is no tenant and that token may not create it. Marker 0 shows where it ran.
local Attachment = include('presence/attachment')
local Events = include('events/events')
local History = include('access/history')
local Losses = include('recovery/losses')
local Revocations = include('tenants/revocations')
local Sockets = include('quotas/sockets')
local Tenant = include('tenant')

if not Tenant.record and (not args.issued_at or Revocations.check(nil, args.issued_at) == 'erased') then
  return reply(false)
end
Tenant.create()

args.witnessed[#args.witnessed + 1] = args.seen
Losses.check(args.witnessed)
local lost = args.seen and Losses.is_lost(args.seen) or false
if lost and Tenant.number('reset') <= args.seen.reset then Events.announce_reset() end -- after a flush

local own = set_of(args.nodes)
for _, earlier in ipairs(Sockets.attachments()) do
  if own[Attachment.node_of(earlier)] then Sockets.remove(earlier, now) end
end
Sockets.set(args.attachment, args.sockets)
call('HSET', Attachment.KEY, args.attachment, 'live')
Tenant.emit('marker', args.attachment, 0)
return reply({History.state(), lost, call('HKEYS', Attachment.KEY)})
