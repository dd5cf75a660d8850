-- Finds the message with args.id, by args.sender or '' for a backend, or the one at args.cursor, {epoch, seq, tag}.
-- Returns `_Found`, with the index of args.user.
local Copies = include('withdrawal/copies')
local Ids = include('messages/ids')
local Log = include('messages/log')
local Tenant = include('tenant')

local record, ABSENT = Tenant.record, reply({state = 'absent'})
if not record then return ABSENT end
if args.id and record.unindexed_event then return reply({state = 'unindexed'}) end

local epoch, seq, tag = unpack(args.cursor or {record.epoch, 0})
for _, place in ipairs(args.id and Ids.places(Ids.digest(args.sender, args.id)) or {}) do
  if seq == 0 then seq, tag = place[2], place[3] end
  if seq > 0 and place[4] == Ids.RETRACTED then return reply({state = 'retracted'}) end
  if seq > 0 then break end
end

local Reach = include('trace/reach')
local entry = epoch == record.epoch and seq > Reach.floor and Log.entries(seq, '+', 1)[1]
local event = entry and not Reach.is_too_old(entry) and Copies.unpack(entry)
local position = event and seq - event[Copies.FIRST] + 1
local body = event and event[5] == tag and event[Copies.BODIES][position]
if not body then return ABSENT end
if body == '' then return reply({state = 'retracted'}) end
local user = include('access/graph').find_user(args.user)
return reply({
  state = 'logged', cursor = {epoch, seq, tag}, at = entry.at, body = body, events = event[10],
  user_index = user and user.index or nil,
})
