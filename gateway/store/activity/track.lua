-- Marks args.users as active on args.day, by default today. Returns for how many of them its budget sufficed.
local Activity = include('activity/activity')
local Days = include('activity/days')
local Users = include('segments/users')

local day = args.day or Days.today
if day > Days.today or day <= Days.today - Days.KEPT then
  refuse('BADREQUEST', string.format('That day is %s; activity is kept for today (UTC) and the %d days before it.',
    day > Days.today and 'still to come' or Days.today - day .. ' days ago', Days.KEPT - 1))
end
return include('once').run(function()
  local indexes, _, done = Users.index(true)
  Activity.mark_active(day, indexes)
  return done
end)
