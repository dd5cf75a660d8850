-- The log of durable messages. An entry is one `logged` event, with the id "<its last seq>-<time in ms>".
local Budget = include('budget')
local Memory = include('messages/memory')
local Tenant = include('tenant')
local Log = {}

Log.KEY = key('log')

function Log.retention()
  return {
    ms = tonumber(Tenant.record.keep_ms) or 3600000,
    messages = tonumber(Tenant.record.keep_messages) or 100000,
    bytes = tonumber(Tenant.record.keep_bytes) or 64 * 1024 * 1024,
  }
end

function Log.parse_entry(entry)
  local last, at = string.match(entry[1], '(%d+)-(%d+)')
  local fields, place = entry[2], 1
  while fields[place] and fields[place] ~= 'event' do place = place + 2 end
  return tonumber(last), tonumber(at), fields[place + 1] or ''
end

-- The oldest entry is described in the tenant's record, so that a publish need not read it.
local function note_oldest()
  local entry = call('XRANGE', Log.KEY, '-', '+', 'COUNT', 1)[1]
  if not entry then return Tenant.save({log_bytes = 0, oldest_seq = 0, oldest_at = 0, oldest_bytes = 0}) end
  local last, at, event = Log.parse_entry(entry)
  Budget.spend(10 + #event / 500)
  Tenant.save({oldest_seq = last, oldest_at = at, oldest_bytes = #event})
end

function Log.trim(most_bytes)
  local keep = Log.retention()
  while Tenant.number('log_bytes') > 0 and not Budget.is_spent() do
    if Tenant.number('log_bytes') <= math.min(most_bytes, keep.bytes) and Tenant.number('oldest_at') > now - keep.ms
      and Tenant.number('oldest_seq') > Tenant.number('seq') - keep.messages then
      break
    end
    call('XTRIM', Log.KEY, 'MINID', Tenant.number('oldest_seq') + 1)
    Tenant.save({log_bytes = Tenant.number('log_bytes') - Tenant.number('oldest_bytes')})
    note_oldest()
  end
end

-- `senders` names the user who sent each message, or is '' if a backend sent them all.
function Log.append(senders, bodies)
  local keep, seq, written, size = Log.retention(), Tenant.number('seq'), Tenant.number('written'), 0
  for _, body in ipairs(bodies) do size = size + #body end
  local checkpoint = Memory.crosses(seq, #bodies, keep.messages / 4) or Memory.crosses(written, size, keep.bytes / 4)
  local tag = Tenant.next_tag()
  local record = Tenant.record
  local event = cmsgpack.pack({'logged', record.epoch, seq + 1, record.tag, tag, checkpoint, senders, bodies})
  local held = exists(Log.KEY) and Tenant.number('log_bytes') or 0 -- the key expires with its newest entry
  call('XADD', Log.KEY, (seq + #bodies) .. '-' .. now, 'event', event)
  call('PEXPIRE', Log.KEY, keep.ms)
  local listeners = call('SPUBLISH', key('private'), event)
  Tenant.save({seq = seq + #bodies, tag = tag, written = written + size, log_bytes = held + #event})
  if listeners == 0 then include('access/history').tell_witnesses() end
  if held == 0 then note_oldest() end
  Log.trim(Memory.is_short(written, size) and held / 2 or keep.bytes)
end

return Log
