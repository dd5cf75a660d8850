-- The place in the log before the oldest durable `send` that args.group has not acknowledged, or else the log's head.
-- Such an event is on loan, or comes after the group's position. Returns `_Search`, which the next call takes as
-- args.search until it has a `cursor`.
local Budget = include('budget')
local Consumers = include('events/consumers')
local Log = include('messages/log')
local Scan = include('scan')
local Tenant = include('tenant')

local head = string.format('%s%010x%s', unpack(Log.head()))
if not Tenant.record then return reply({cursor = head}) end
local Ledger = include('events/ledger')
-- The position is read once, so an event that is lent during the search is still found after it.
local search = args.search or {after = Consumers.position(args.group), scan = '0'}

local function number_of(id)
  return (select(2, Ledger.parse_id(id)))
end

-- Notes the first durable send of up to `count` events. Returns the id of the last event that it has looked at.
local function look(from, to, count)
  local entries, work = Ledger.read(from, to, count)
  Budget.spend(work)
  for _, entry in ipairs(entries) do
    local _, last = string.find(entry.kind == 'send' and entry.data or '', '","cursor":', 1, true)
    local cursor = last and string.match(entry.data, '^"(%x+)"', last + 1)
    if cursor then
      search.oldest, search.oldest_cursor = entry.id, cursor
      return entry.id
    end
  end
  return entries[1] and entries[#entries].id
end

local function cursor_before(cursor)
  local epoch, seq, tag = string.sub(cursor, 1, 8), tonumber(string.sub(cursor, 9, 18), 16), string.sub(cursor, 19)
  local entry = Log.entries(seq, '+', 1)[1]
  if entry then -- otherwise the place has expired, whatever its tag
    local _, _, first, previous_tag = unpack(cmsgpack.unpack(entry.event))
    if first == seq then tag = previous_tag end
  end
  return string.format('%s%010x%s', epoch, seq - 1, tag)
end

while search.scan do
  if Budget.is_spent() then return reply({search = search}) end
  local page, ids = Scan.page('ZSCAN', Consumers.loans_key(args.group), search.scan, 'COUNT', 100), {}
  for i = 1, #page[2], 2 do
    if not string.find(page[2][i], 'trimmed') then ids[#ids + 1] = {page[2][i], number_of(page[2][i])} end
  end
  table.sort(ids, function(one, other) return one[2] < other[2] end)
  for _, loan in ipairs(ids) do
    if search.oldest and loan[2] > number_of(search.oldest) or loan[2] > number_of(search.after) then break end
    look(loan[1], loan[1], 1)
  end
  Budget.spend(10 + 3 * #ids)
  search.scan = page[1] ~= '0' and page[1] or nil
end
while search.after and not search.oldest do
  if Budget.is_spent() then return reply({search = search}) end
  search.after = look('(' .. search.after, '+', 16)
end
return reply({cursor = search.oldest and cursor_before(search.oldest_cursor) or head})
