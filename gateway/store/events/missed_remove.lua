-- Takes users out of jobs, so that they are not reported. args.removals holds {job, indexes}.
-- args.narrowed  'only' or 'unless', if this ends the narrowing of the job by such segments
-- Returns how many of the removals its budget allowed.
local Budget = include('budget')
local Indexes = include('indexes')
local Missed = include('events/missed')

for i, removal in ipairs(args.removals) do
  local job = Missed.load(removal[1])
  if job then
    local is_copied = Missed.copy_recipients(job)
    if is_copied then Indexes.remove(Missed.recipients_key(job.name), removal[2]) end
    if args.narrowed then job.narrowing = nil end
    if args.narrowed == 'only' then job.unknown = {} end -- a user who was never named is in no segment
    Missed.save(job)
    if args.narrowed then call('ZADD', Missed.DUE, 'XX', now, job.name) end -- whoever narrowed it may not go on with it
    if not is_copied then return reply(i - 1) end
  end
  if Budget.is_spent() then return reply(i) end
end
return reply(#args.removals)
