-- The page at args.cursor of the teams' counts of messages on args.day: {the next cursor, {team, count, ...}}.
local Days = include('activity/days')
local Scan = include('scan')
local Tenant = include('tenant')

if not Tenant.record then return {'0', {}} end
return Scan.page('ZSCAN', Days.key('team-messages', args.day), args.cursor, 'COUNT', 1000)
