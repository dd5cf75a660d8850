-- Brings a tenant from an earlier stored format to the present one. Each step is short.
local Events = include('events/events')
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
    local entry = Log.entries(middle, '+', 1)[1] or {last = middle, at = 0}
    if entry.at <= changed then floor = entry.last else ceiling = middle - 1 end
  end
  Tenant.save({access_floor = floor})
end

local function rename(old_kind, kind, name)
  call('COPY', key(old_kind, name), key(kind, name), 'REPLACE')
  call('UNLINK', key(old_kind, name))
end

-- The old nodes' attachments stay, so that their users go offline as usual when those nodes' leases end.
local function rename_attachments()
  rename('holders', 'attachments')
  for _, attachment in ipairs(call('HKEYS', key('attachments'))) do
    rename('holder-users', 'attachment-users', attachment)
    rename('holder-here', 'attachment-here', attachment)
  end
end

local function from_format_1()
  set_access_floor()
  -- Format 1 did not keep `server` up to date, so a different one is no sign of a loss.
  if Tenant.record.server ~= args.server then Tenant.save({server = 'format 1'}) end
end

local function from_format_2()
  local record = Tenant.record
  rename_attachments()
  include('tenants/revocations').note_newest()

  for _, field in ipairs({'seq', 'written', 'log_bytes'}) do record[field] = Tenant.number(field) end
  record.log_credit, record.log_due, record.ids_credit, record.ids_due = 0, 0, 0, 0
  record.ids_spilled = now + include('messages/ids').WINDOW_MS -- each id had a key of its own, as a spilled one has now
  Events.stream()
  Events.save()
  call('HDEL', Tenant.KEY, 'seq', 'tag', 'written', 'log_bytes', 'oldest_bytes')
  -- The messages and events up to these numbers cannot be found by their ids yet. See withdrawal/index.lua.
  Tenant.save({unindexed_seq = record.seq, unindexed_event = Events.stream().seq})
  if include('access/unfinished').any() then Tenant.save({unfinished = 1}) end

  -- The ledger did not tell live-only sends from others, or one user's from another's.
  local ledger = cmsgpack.unpack(call('HGET', Events.STATE, 'ledger') or '')
  if ledger then include('events/ledger').count_anew(tonumber(string.match(ledger.through, '%d+$'))) end
  call('HDEL', Events.STATE, 'seq', 'at', 'notified', 'written', 'bytes', 'oldest_at')
end

function Migration.run()
  if Tenant.record.format == '1' then from_format_1() end
  from_format_2()
  Tenant.save({format = Tenant.FORMAT})
  Tenant.emit('restart') -- nodes of the older version stop delivering, since they cannot attach again
end

return Migration
