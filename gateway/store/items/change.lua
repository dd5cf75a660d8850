-- Applies args.posts, each {team, changes, how many are sets}.
-- Each post is applied whole or not at all, and as many as the budget allows.
-- A change is {op, key, ...}, with the further arguments of its function below.
-- args.limits  {the items of a team, the bytes of a team, the bytes of the tenant}
-- args.whole   takes all the posts or none, for a follower, whose progress is stored with them
-- Returns `_Changed`. It takes no post if expired items must make room first.
local Budget = include('budget')
local Items = include('items/items')
local Tenant = include('tenant')

local DEFAULT_MS = 3600000
local apply = {}

-- Roughly what Redis needs for an item beside its data and text.
local function new_item(id, data, ms, author)
  local size = 150 + 4 * #id + #data + (author and #author + #id or 0)
  return {size = size, ms = ms, changed = now, author = author, status = false, chunks = 0, tail = '', data = data}
end

local function refusal(code, name, text, ...)
  return nil, {code, 'The item ' .. cjson.encode(name) .. ' ' .. string.format(text, ...)}
end

-- Each returns the new item and the change for observers, or nil and a refusal.
function apply.set(_, id, name, data, ms, author)
  return new_item(id, data, ms, author), Items.describe('set', name, ',"data":' .. data)
end

function apply.delete(item, _, name)
  return false, item and Items.describe('delete', name)
end

function apply.append(item, id, name, offset, text, author, is_more)
  if not (item and item.status) and (offset > 0 or is_more) then
    return refusal('conflict', name, 'has no text to append to. It was never opened, or was replaced or deleted.')
  end
  item = item or new_item(id, 'null', DEFAULT_MS, author)
  if item.status == 'cancelled' then return item end
  local length = Items.length(item)
  if offset > length then
    return refusal('hole', name, 'has %d bytes of text, so the offset %d would leave a hole.', length, offset)
  end
  if offset < length then
    local known = math.min(length - offset, #text)
    if string.sub(Items.text(id, item, offset, offset + known), 1, known) ~= string.sub(text, 1, known) then
      return refusal('conflict', name, 'has other text at the offset %d. To begin anew, set or delete it.', offset)
    end
    text = string.sub(text, known + 1)
  end
  if item.status and item.status ~= 'open' then
    if text == '' then return item end
    return refusal('conflict', name, 'is %s, and takes no more text. To begin anew, set or delete it.', item.status)
  end
  if author and item.author and author ~= item.author then return refusal('conflict', name, 'has another author.') end
  local grown, json = Items.extended(item, text), cjson.encode(text)
  -- The text counts as JSON, which bounds the frame that lists it.
  grown.size, grown.author = item.size + #json - 2, item.author or author
  if item.status and text == '' then return grown end
  return grown, Items.describe('append', name, string.format(',"offset":%d,"text":', length) .. json)
end

function apply.finish(item, _, name, status)
  if not (item and item.status) then
    return refusal('conflict', name, 'has no text to finish. It was never opened, or was replaced or deleted.')
  end
  if item.status == 'open' then return Items.finished(item, name, status) end
  if item.status == status or item.status == 'cancelled' then return item end
  return refusal('conflict', name, 'is %s already.', item.status)
end

local function check_room(team, count, bytes)
  local totals, most = Items.team(team), args.limits
  local function past(what, total, limit, setting)
    return {'full', string.format('The %s would be %d; the limit (%s) is %d. Delete some, or let them expire sooner.',
      what, total, setting, limit)}
  end
  if count > 0 and totals.count + count > most[1] then
    return past("team's items", totals.count + count, most[1], 'max_team_items')
  elseif bytes > 0 and totals.bytes + bytes > most[2] then
    return past("bytes of the team's items", totals.bytes + bytes, most[2], 'max_team_item_bytes')
  elseif bytes > 0 and Items.sum.bytes + bytes > most[3] then
    return past("bytes of the tenant's items", Items.sum.bytes + bytes, most[3], 'max_tenant_item_bytes')
  end
end

-- Returns a refusal, or nil and the keys of the cancelled items among those that it names.
local function apply_post(team, changes)
  local drafts, steps, count, bytes, cancelled = {}, {}, 0, 0, nil
  for i, change in ipairs(changes) do
    local name = change[2]
    local id = team .. '\n' .. name
    local before = drafts[id]
    if before == nil then before = Items.get(id) end
    local item, told = apply[change[1]](before, id, name, change[3], change[4], change[5], change[6])
    if item == nil then return told end
    if item and item.status == 'cancelled' then
      cancelled = cancelled or {}
      cancelled[#cancelled + 1] = name
    end
    count = count + (item and 1 or 0) - (before and 1 or 0)
    bytes = bytes + (item and item.size or 0) - (before and before.size or 0)
    drafts[id], steps[i] = item, item ~= before and {id, item, told}
  end
  local full = check_room(team, count, bytes)
  if full then return full end
  for i = 1, #changes do
    if steps[i] then Items.put(team, steps[i][1], steps[i][2], steps[i][3]) end
  end
  return nil, cancelled
end

local function give_way_to_access()
  local Memory = include('messages/memory')
  if Items.sum.unchecked < Memory.STEP then return end
  Items.sum.unchecked = 0
  if Memory.is_short() then Items.evict(Items.sum.bytes / 2) end
end

return include('once').run(function()
  Tenant.refuse_if_stale()
  if args.grows then Tenant.create() end
  Items.sweep()
  local is_swept = now < Items.sum.due
  if args.whole and not is_swept then
    args.posts = {}
    if args.claim then args.claim.progress = nil end
  end
  Budget.renew()
  give_way_to_access()
  local taken, verdicts = 0, {}
  local Allowance = args.grows and Tenant.record.allowance and include('quotas/allowance')
  if Allowance then Allowance.check_share(#args.posts) end
  for _, post in ipairs(args.posts) do
    local is_over = Allowance and post[3] > 0 and not Allowance.is_left()
    local refused, cancelled
    if not is_over then refused, cancelled = apply_post(post[1], post[2]) end
    if refused and args.whole then refuse('BADREQUEST', refused[2]) end
    if refused and refused[1] == 'full' and not is_swept then break end
    if refused or cancelled then verdicts[#verdicts + 1] = {taken, {refusal = refused, cancelled = cancelled}} end
    if is_over then verdicts[#verdicts + 1] = {taken, Allowance.refusal()} end
    if Allowance and post[3] > 0 and not (is_over or refused) then Allowance.spend(post[3]) end
    taken = taken + 1
    if Budget.is_spent() and not args.whole then break end
  end
  Items.save()
  if Allowance then Allowance.save() end
  return {taken, verdicts, Tenant.record and Tenant.record.epoch or '', now}
end)
