-- Looks for the first event of args.user's presence from the id args.from to args.to, as far as its budget goes.
-- args.at, args.after  the time of a message, and the number of the last event before it
-- Returns {'online', 'offline', 'none', 'dropped' if the first may be gone, or 'more', and the id to go on from}.
local Budget = include('budget')
local Events = include('events/events')
local Tenant = include('tenant')

local function has_dropped_any()
  if not Tenant.record or args.at <= now - Events.retention().ms or not exists(Events.KEY) then return true end
  local ledger = cmsgpack.unpack(call('HGET', Events.STATE, 'ledger') or '') or {gap = 0, kinds = {}}
  local online, offline = ledger.kinds.online, ledger.kinds.offline
  return math.max(ledger.gap, online and online.dropped or 0, offline and offline.dropped or 0) > args.after
end

if has_dropped_any() then return reply({'dropped', ''}) end
local name, from = cjson.encode(args.user), args.from
while not Budget.is_spent() do
  local entries = call('XRANGE', Events.KEY, from, args.to, 'COUNT', 32)
  if #entries == 0 then return reply({'none', ''}) end
  for _, entry in ipairs(entries) do
    local kind, data = entry[2][2], entry[2][4] or ''
    if (kind == 'online' or kind == 'offline') and string.find(data, name, 10, true)
      and set_of(cjson.decode(data).users)[args.user] and tonumber(string.match(entry[1], '%d+$')) > args.after then
      return reply({kind, ''})
    end
    Budget.spend(2 + #data / 250)
  end
  from = '(' .. entries[#entries][1]
end
return reply({'more', from})
