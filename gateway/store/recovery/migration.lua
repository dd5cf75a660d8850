-- Brings a tenant from the previous stored format to the present one. Each step is short.
local History = include('access/history')
local Log = include('messages/log')
local Tenant = include('tenant')
local Migration = {}

-- Format 1 did not record what a change of access changed, so a replay cannot reach back past the last one.
local function set_access_floor()
  local changed = Tenant.record.change ~= '' and History.time_of(Tenant.record.change) or 0
  local floor, ceiling = 0, Tenant.number('seq')
  while floor < ceiling do -- bisects the log for the last message that may have come before that change
    local middle = math.ceil((floor + ceiling) / 2)
    local entry = call('XRANGE', Log.KEY, middle, '+', 'COUNT', 1)[1]
    local last, at = middle, 0
    if entry then last, at = Log.parse_entry(entry) end
    if at <= changed then floor = last else ceiling = middle - 1 end
  end
  Tenant.save({access_floor = floor})
end

local function rename(old_kind, kind, name)
  if exists(key(old_kind, name)) then call('RENAME', key(old_kind, name), key(kind, name)) end
end

-- The old nodes' attachments stay, so that their users go offline as usual when those nodes' leases end.
local function rename_attachments()
  rename('holders', 'attachments')
  for _, attachment in ipairs(call('HKEYS', key('attachments'))) do
    rename('holder-users', 'attachment-users', attachment)
    rename('holder-here', 'attachment-here', attachment)
  end
end

function Migration.from_format_1()
  rename_attachments()
  set_access_floor()
  -- Format 1 did not keep `server` up to date, so a different one is no sign of a loss.
  Tenant.save({format = '2', server = Tenant.record.server == args.server and args.server or 'format 1'})
  Tenant.emit('restart') -- nodes of the older version stop delivering, since they cannot attach again
end

return Migration
