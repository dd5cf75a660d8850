-- The usage of the last args.days, newest first, each as {day, messages, deliveries, bytes, peak sockets, socket ms}.
local Days = include('activity/days')
local Usage = include('quotas/usage')

local rows = {}
for day = Days.today, Days.today - args.days + 1, -1 do
  local row = call('HMGET', Usage.key(day), 'messages', 'deliveries', 'bytes', 'peak_sockets', 'socket_ms')
  for i = 1, 5 do row[i] = tonumber(row[i]) or 0 end
  rows[#rows + 1] = {day, unpack(row)}
end
include('quotas/sockets').report_unsettled(function(day, ms, peak)
  local row = rows[Days.today - day + 1]
  if row then row[5], row[6] = math.max(row[5], peak), row[6] + ms end
end)
return reply(rows)
