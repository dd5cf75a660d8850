-- Converts a job that version 0.1 left unfinished: a hash of several messages, beside a copy of who was online.
-- Given args.old and args.jobs, which holds {job, cursor or false}, it replaces that one.
-- Returns the next as {name, {body, cursor or ''} per message, progress}, or nil.
local Events = include('events/events')
local Missed = include('events/missed')

local OLD_JOBS = key('missed-jobs')
if args.old and call('ZREM', OLD_JOBS, args.old) == 1 then
  for _, pair in ipairs(args.jobs) do pair[1].online = key('missed-jobs', args.old .. ':online') end
  Missed.add_jobs(args.jobs)
  if call('UNLINK', key('missed-jobs', args.old)) == 0 then Events.record_loss() end
end
local name = call('ZRANGE', OLD_JOBS, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
if not name then return reply(nil) end
local record = call('HMGET', key('missed-jobs', name), 'messages', 'progress')
return reply({name, record[1] and cmsgpack.unpack(record[1]) or {}, record[2] or ''})
