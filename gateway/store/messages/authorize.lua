-- Checks that args.sender may do args.action in args.teams. With args.typing it then tells the team, less args.exclude.
-- Returns the verdict of `Senders.check`, or true.
local Senders = include('messages/senders')
local Tenant = include('tenant')

Tenant.refuse_if_stale()
local verdict, user = Senders.check(args.sender, args.action, args.teams)
if args.typing and not verdict then Tenant.emit('typing', args.teams[1], user.id, args.exclude) end
return reply(verdict or true)
