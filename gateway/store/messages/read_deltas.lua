-- A page of the access log for args.attachment, from the id args.from to the seq args.last.
-- Returns {the id to go on from or '', the two floors of each of args.indexes, then each entry's seq and deltas}.
local AccessLog = include('access/access_log')
local Attachment = include('presence/attachment')

Attachment.require()
local page, bytes, from = {'', AccessLog.floors(args.indexes)}, 0, args.from
while true do
  local entries = call('XRANGE', AccessLog.KEY, from, args.last, 'COUNT', 4)
  if #entries == 0 then return page end
  for _, entry in ipairs(entries) do
    page[#page + 1], page[#page + 2] = string.match(entry[1], '^%d+'), entry[2][2]
    bytes, from = bytes + #entry[2][2], '(' .. entry[1]
  end
  if bytes > 256 * 1024 or #page > 2000 then
    page[1] = from
    return page
  end
end
