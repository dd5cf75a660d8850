-- One slice of taking erased users out of every segment. Returns true once none is left.
-- The hash `unscrubbed` holds their indexes, each with how far this has got, so that any later call can finish it.
local Buckets = include('segments/buckets')
local Budget = include('budget')
local Days = include('activity/days')
local Epochs = include('epochs')
local Flags = include('segments/flags')
local Places = include('segments/places')
local Scan = include('scan')
local Tenant = include('tenant')

local UNSCRUBBED = Tenant.record and Epochs.key('unscrubbed')
local index = Tenant.record and call('HRANDFIELD', UNSCRUBBED)
if not index then return reply(true) end
local kind, cursor = string.match(call('HGET', UNSCRUBBED, index), '(%a+) (%d+)')
local indexes = {tonumber(index)}

if not kind then
  Places.remove(Places.run_of(indexes[1]), indexes)
  for day = Days.today - Days.KEPT + 1, Days.today do
    local name = Days.key('active', day)
    if call('GETBIT', name, index) == 1 then call('SETBIT', name, index, 0) end
  end
  kind, cursor = 'flags', '0'
end

repeat
  local page = Scan.page('HSCAN', Epochs.key(kind), cursor, 'COUNT', 100)
  for i = 1, #page[2], 2 do
    if kind == 'flags' then
      Flags.change(page[2][i], indexes, false)
    else
      local experiment = Buckets.load_experiment(page[2][i])
      Buckets.write_codes(experiment, indexes, Buckets.read_codes(experiment, indexes), {0})
    end
    Budget.spend(10)
  end
  cursor = page[1]
  if cursor == '0' then kind = kind == 'flags' and 'experiments' end
until not kind or Budget.is_spent()
include('access/deltas').announce_segments()

if kind then call('HSET', UNSCRUBBED, index, kind .. ' ' .. cursor) else call('HDEL', UNSCRUBBED, index) end
return reply(not exists(UNSCRUBBED))
