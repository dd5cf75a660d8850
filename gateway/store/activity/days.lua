-- Keys for one UTC day. Days are counted from 1970 on Redis's clock, which all nodes and backends share.
local Epochs = include('epochs')
local Days = {}

Days.KEPT, Days.today = 90, math.floor(clock[1] / 86400)

function Days.key(kind, day, name)
  return Epochs.key(kind, name and day .. ':' .. name or day)
end

function Days.expire_with(day, name)
  call('EXPIREAT', name, (day + Days.KEPT) * 86400)
end

return Days
