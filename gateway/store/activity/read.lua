-- The bytes from args.first to args.last of the bitmaps of args.days.
local Days = include('activity/days')
local Tenant = include('tenant')

local pieces = {}
for i, day in ipairs(args.days) do
  pieces[i] = Tenant.record and call('GETRANGE', Days.key('active', day), args.first, args.last) or ''
end
return pieces
