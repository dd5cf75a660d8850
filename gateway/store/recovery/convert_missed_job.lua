-- Converts a `notify_offline` job that format 1 left unfinished: a hash of several messages, beside a bitmap of who was
-- online. Given args.old and args.jobs, which holds {job, cursor or false}, it replaces that one.
-- Returns the next as {name, {body, cursor or ''} per message, progress}, or nil.
local Budget = include('budget')
local Events = include('events/events')
local Indexes = include('indexes')
local Missed = include('events/missed')
local Tenant = include('tenant')

local OLD_JOBS = key('missed-jobs')
if not Tenant.record then return reply(nil) end
if args.old and call('ZREM', OLD_JOBS, args.old) == 1 then
  local online = key('missed-jobs', args.old .. ':online')
  local reached = Indexes.list(online, 0, call('BITCOUNT', online) + 1)
  Budget.renew(math.huge) -- the recipients must be complete before those who were online are taken out
  Missed.add_jobs(args.jobs)
  for _, pair in ipairs(args.jobs) do Indexes.remove(Missed.recipients_key(pair[1].name), reached) end
  if call('UNLINK', key('missed-jobs', args.old)) == 0 then Events.record_loss() end
  call('UNLINK', online)
end
local name = call('ZRANGE', OLD_JOBS, 0, 0)[1]
if not name then return reply(nil) end
local record = call('HMGET', key('missed-jobs', name), 'messages', 'progress')
return reply({name, record[1] and cmsgpack.unpack(record[1]) or {}, record[2] or ''})
