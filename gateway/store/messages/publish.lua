-- Numbers, logs and publishes messages in one step. What is false or empty for all of them is left out of `args`.
-- ARGV[2...]     the messages;  args.live  whether they skip the log
-- args.ids       the id of each, or false
-- args.authors   the author of each, or false
-- args.notify    for each its job if it says `notify_offline`, or false
-- args.senders   for each client's message what `Senders.check` takes, or false
-- args.teamless  for each whether it names no team, and so passes in a stale tenant
-- args.to_teams  whether a stale tenant is to refuse them all
-- args.batch     is set if the quota is to take them all or none, and 'begun' if it has taken their batch already
-- Returns `_Published`; see publishing.py. Only the checks of senders can keep it from taking every message.
local Tenant = include('tenant')

local NONE = {}
local ids, senders, jobs = args.ids or NONE, args.senders or NONE, args.notify or NONE
local durable, verdicts = not args.live, {}

-- Returns the positions of the messages that may not be published, as a set, and how many messages it has judged.
local function judge()
  local stale = Tenant.record and Tenant.is_stale() and {refusal = {'stale', Tenant.STALE}}
  if not stale and senders == NONE then return NONE, #ARGV - 1 end
  local Budget, Senders, refused, judged = include('budget'), include('messages/senders'), {}, 0
  while judged < #ARGV - 1 and not Budget.is_spent() do
    judged = judged + 1
    local sender, verdict = senders[judged], not (args.teamless or NONE)[judged] and stale
    if sender and not stale then verdict = Senders.check(sender, durable and 'send' or 'live') end
    if verdict then verdicts[#verdicts + 1], refused[judged] = {judged - 1, verdict}, true end
  end
  Budget.renew()
  return refused, judged
end

return include('once').run(function()
  if args.to_teams then Tenant.refuse_if_stale() end
  local refused, taken = judge()
  if #verdicts == taken then return {taken, '', 0, '', 0, verdicts} end
  Tenant.create()

  local record, tag = Tenant.record, Tenant.next_tag()
  local epoch, first = record.epoch, record.seq
  local Ids, Events = ids ~= NONE and include('messages/ids'), senders ~= NONE and include('events/events')
  local stream = Events and Events.stream()
  local bodies, names, sent, notifying = {}, Events and {} or '', Events and {}, jobs ~= NONE and {}
  local authors = args.authors and {}
  local Allowance = record.allowance and include('quotas/allowance')
  if Allowance then Allowance.check_share(taken) end
  for i = 1, taken do
    local name, job, seq = senders[i] and senders[i][1], jobs[i], durable and first + #bodies + 1 or 0
    local is_duplicate, original
    if Allowance and not (refused[i] or Allowance.is_left())
      and not (ids[i] and Ids.is_duplicate(Ids.digest(name or '', ids[i]))) then
      refused = refused == NONE and {} or refused
      verdicts[#verdicts + 1], refused[i] = {i - 1, Allowance.refusal()}, true
      if name then include('messages/senders').uncount(name, durable and 'send' or 'live') end
    end
    if ids[i] and not refused[i] then
      local digest, place = Ids.digest(name or '', ids[i]), {now, seq, tag, 0}
      if name then place[1], place[4] = stream.next_at, stream.seq + #sent + 1 end
      if job then place[5], job.id_digest = job.name, digest end
      is_duplicate, original = Ids.remember(digest, place)
    end
    if is_duplicate then
      verdicts[#verdicts + 1] = {i - 1, {original = original}}
    elseif not refused[i] then
      bodies[#bodies + 1] = ARGV[i + 1]
      if Allowance then Allowance.spend(1) end
      if Events then names[#bodies] = name or '' end
      if authors then authors[#bodies] = args.authors[i] end
      local cursor = durable and (job or name) and string.format('%s%010x%s', epoch, seq, tag)
      if job then notifying[#notifying + 1] = {job, cursor} end
      if name then
        sent[#sent + 1] = '{"user":' .. cjson.encode(name) .. (cursor and ',"cursor":"' or ',"cursor":null')
          .. (cursor or '') .. (cursor and '","message":' or ',"message":') .. ARGV[i + 1] .. '}'
      end
    end
  end

  if #bodies > 0 then
    if Allowance then Allowance.save() end
    if durable then
      include('messages/log').append(names, bodies, tag, authors)
    else
      Tenant.emit('live', names, bodies)
    end
    if notifying and #notifying > 0 then include('events/missed').add_jobs(notifying) end
    if Ids then Ids.sweep_if_due() end
    if sent and #sent > 0 then Events.record_all('send', sent) elseif durable or Ids then Tenant.save_head() end
  end
  return {taken, epoch, first, tag, now, verdicts}
end)
