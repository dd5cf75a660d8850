-- Numbers, logs and publishes messages in one step.
-- ARGV[2...]     the messages;  args.teams  the teams of each;  args.durable  whether to log them
-- args.ids       unless false, the id of each, or ''
-- args.notify    unless false, for each its job if it says `notify_offline`, or false
-- args.senders   unless false, for each client's message what `Senders.check` takes, or false
-- args.to_teams  whether a stale tenant is to refuse them all, and not only those that name a team
-- Returns `_Outcome`; see publishing.py. Only the checks of senders can keep it from taking every message.
local Budget = include('budget')
local Figures = include('activity/figures')
local Log = include('messages/log')
local Once = include('once')
local Tenant = include('tenant')

local ID_WINDOW_MS = '900000'
local ids, senders, jobs = args.ids or {}, args.senders or {}, args.notify or {}
local action, verdicts = args.durable and 'send' or 'live', {}

-- Returns the positions of the messages that may be published, their senders as users, and how many it has judged.
local function judge()
  local allowed, users = {}, {}
  local stale = Tenant.record and Tenant.is_stale() and {refusal = {'stale', Tenant.STALE}}
  for i, teams in ipairs(args.teams) do
    local verdict = #teams > 0 and stale
    if senders[i] and not stale then verdict, users[i] = include('messages/senders').check(senders[i], action, teams) end
    if verdict then verdicts[#verdicts + 1] = {i - 1, verdict} else allowed[#allowed + 1] = i end
    if Budget.is_spent() then return allowed, users, i end
  end
  return allowed, users, #args.teams
end

return Once.run(function()
  if args.to_teams then Tenant.refuse_if_stale() end
  local allowed, users, taken = judge()
  if #allowed == 0 then return {taken, {'', 0, ''}, '', verdicts} end
  Budget.renew()
  Tenant.create()

  local epoch, first, tag = Tenant.record.epoch, Tenant.number('seq'), Tenant.next_tag()
  local outcome = {taken, {epoch, first, Tenant.record.tag}, tag, verdicts}
  local published, bodies, names, notifying, sent = {}, {}, {}, {}, {}
  for _, i in ipairs(allowed) do
    local name, seq, original = users[i] and users[i].id or '', first + #bodies + 1, false
    if ids[i] and ids[i] ~= '' then
      local memory = key('message-id', redis.sha1hex(epoch .. name .. '\n' .. ids[i]))
      local place = args.durable and cmsgpack.pack({epoch, seq, tag}) or ''
      original = call('SET', memory, place, 'NX', 'GET', 'PX', ID_WINDOW_MS)
    end
    if original then
      verdicts[#verdicts + 1] = {i - 1, {original = cmsgpack.unpack(original) or false}}
    else
      published[#bodies + 1], names[#bodies + 1], bodies[#bodies + 1] = i, name, ARGV[i + 1]
      local cursor = args.durable and (jobs[i] or users[i]) and string.format('%s%010x%s', epoch, seq, tag)
      if jobs[i] then notifying[#notifying + 1] = {jobs[i], cursor} end
      if users[i] then
        sent[#sent + 1] = '{"user":' .. cjson.encode(name) .. ',"cursor":' .. cjson.encode(cursor or cjson.null)
          .. ',"message":' .. ARGV[i + 1] .. '}'
      end
    end
  end
  if #bodies == 0 then return outcome end

  if args.durable then
    Log.append(#sent > 0 and names or '', bodies)
    Figures.count_messages(published, args.teams, users)
  else
    Tenant.emit('live', #sent > 0 and names or '', bodies)
  end
  if #notifying > 0 then include('events/missed').add_jobs(notifying) end
  if #sent > 0 then include('events/events').record_all('send', sent) end
  return outcome
end)
