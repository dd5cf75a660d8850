-- A page of the access log, from the id args.from to the seq or id args.last. A node gives args.attachment.
-- args.names  leaves out the entries that name none of these teams and segments
-- Returns {the id to go on from or '', the two floors of each of args.indexes, then each entry's seq and deltas}.
local AccessLog = include('access/access_log')

if args.attachment then include('presence/attachment').require() end
if not include('tenant').record then refuse('TRYAGAIN', 'The tenant has gone.') end

local names = {}
for i, name in ipairs(args.names or {}) do names[i] = cmsgpack.pack(name) end

local function is_wanted(deltas)
  for _, name in ipairs(names) do
    if string.find(deltas, name, 1, true) then return true end
  end
  return #names == 0
end

local page, bytes, from = {'', AccessLog.floors(args.indexes)}, 0, args.from
while true do
  local entries = call('XRANGE', AccessLog.KEY, from, args.last, 'COUNT', 4)
  if #entries == 0 then return page end
  for _, entry in ipairs(entries) do
    local deltas = entry[2][2]
    if is_wanted(deltas) then page[#page + 1], page[#page + 2] = string.match(entry[1], '^%d+'), deltas end
    bytes = bytes + #deltas
  end
  from = '(' .. entries[#entries][1]
  if bytes > 256 * 1024 or #page > 2000 then
    page[1] = from
    return page
  end
end
