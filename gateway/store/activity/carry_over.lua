-- Marks the users of args.attachment as active today.
local Attachment = include('presence/attachment')
local Days = include('activity/days')

local held, active = Attachment.require(), Days.key('active', Days.today)
call('BITOP', 'OR', active, active, held)
Days.expire_with(Days.today, active)
return reply(true)
