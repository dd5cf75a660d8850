-- Checks that args.sender may do args.action. With args.typing it then tells their one team, less args.exclude.
-- With args.cancel it cancels that item of the team.
-- Returns the verdict of `Senders.check`, or true.
local Senders = include('messages/senders')
local Tenant = include('tenant')

Tenant.refuse_if_stale()
local verdict, user, teams = Senders.check(args.sender, args.action), args.sender[1], args.sender[3]
if args.typing and not verdict then Tenant.emit('typing', teams[1], user, args.exclude) end
if args.cancel and not verdict then include('items/cancel')(teams[1], args.cancel) end
return reply(verdict or true)
