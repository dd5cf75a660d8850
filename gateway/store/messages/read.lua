-- A page of the log for args.attachment: the `logged` events that hold the messages after args.after, up to args.last.
-- Returns {the highest seq that is too old to replay, then the last seq and the event of each entry}.
local Attachment = include('presence/attachment')
local Log = include('messages/log')
local Tenant = include('tenant')

Attachment.require()
local keep = Log.retention()
local page, bytes, from = {math.max(0, Tenant.number('seq') - keep.messages)}, 0, args.after + 1
while #page < 4000 and from <= args.last do
  local entries = Log.entries(from, args.last, 8)
  if #entries == 0 then return {args.last} end -- the log loses its oldest first, so all before is gone too
  for _, entry in ipairs(entries) do
    local last, at, event = entry.last, entry.at, entry.event
    if at <= now - keep.ms then
      page = {math.max(page[1], last)}
    else
      page[#page + 1], page[#page + 2] = last, event
    end
    bytes, from = bytes + #event + 100, last + 1
    if bytes >= 1024 * 1024 then return page end -- a page must fit under a socket's cap
  end
end
return page
