-- The part of the log that may be shown, which is what a replay would send.
local Log = include('messages/log')
local Tenant = include('tenant')
local Reach = {}

local keep = Log.retention()

-- Messages up to this seq have been dropped, or came before a reset.
Reach.floor = math.max(Tenant.number('log_floor'), Tenant.number('reset_seq'), Tenant.record.seq - keep.messages)

function Reach.is_too_old(entry)
  return entry.at <= now - keep.ms
end

return Reach
