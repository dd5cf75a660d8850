-- HSCAN and ZSCAN across calls. Each server process orders a key in its own way, so a cursor from another would skip
-- entries. These cursors therefore end in nine digits that name the process, and a foreign one starts the scan over.
local Budget = include('budget')
local Scan = {}

local SERVER = string.format('%09d', tonumber(string.sub(redis.sha1hex(args.server), 1, 7), 16))

-- Returns {the next cursor, or '0' at the end; the entries}. Pass '0' to begin, and then the command's options.
function Scan.page(command, name, cursor, ...)
  local page = call(command, name, string.match(cursor, '^(%d+)' .. SERVER .. '$') or '0', ...)
  if page[1] ~= '0' then page[1] = page[1] .. SERVER end
  return page
end

-- As `page`, for about `most` fields of a hash whose values may be huge. HSCAN cannot stop at a size, but its order
-- is random, so a step of a quarter of the fields so far is seldom much heavier than they were.
function Scan.page_within_budget(name, cursor, most)
  local entries, count = {}, 0
  repeat
    local page = Scan.page('HSCAN', name, cursor, 'COUNT', math.min(1 + math.floor(count / 8), most - count / 2))
    local found, bytes = page[2], 0
    for i = 1, #found, 2 do
      entries[count + i], entries[count + i + 1], bytes = found[i], found[i + 1], bytes + #found[i + 1]
    end
    cursor, count = page[1], count + #found
    Budget.spend(5 + #found / 2 + bytes / 400)
  until cursor == '0' or count >= 2 * most or Budget.is_spent()
  return {cursor, entries}
end

return Scan
