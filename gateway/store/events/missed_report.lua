-- Writes `missed` events, as far as the budget goes: for args.jobs, and then for any job that is due.
-- Returns `_Progress`. It stops at a job that must first be narrowed by segments.
local Budget = include('budget')
local Events = include('events/events')
local Missed = include('events/missed')

local progress, is_stopped, pages = {done = 0}, false, {jobs = {}}

local function work_on(job)
  local is_copied = Missed.copy_recipients(job)
  if is_copied and job.narrowing then progress.narrow = {job.name, job.narrowing.only, job.narrowing.unless} end
  local is_done = is_copied and not job.narrowing and Missed.report(job, pages)
  Missed.save(job)
  is_stopped = not is_done
  return is_done
end

for _, name in ipairs(args.jobs) do
  if Budget.is_spent() then break end
  local job = Missed.load(name)
  if job and not work_on(job) then break end
  progress.done = progress.done + 1
end

while not is_stopped and not Budget.is_spent() do
  local name = call('ZRANGE', Missed.DUE, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not name then break end
  local job = Missed.load(name)
  if not job then -- it expired unfinished
    Missed.delete(name)
    Events.record_loss()
  elseif not work_on(job) and not progress.narrow then
    call('ZADD', Missed.DUE, now, name) -- it has no worker of its own, so anyone goes on with it, after the other jobs
  end
end
Missed.record(pages)

local due = call('ZRANGE', Missed.DUE, 0, 0, 'WITHSCORES')[2]
progress.wait_ms = due and math.max(0, due - now)
return reply(progress)
