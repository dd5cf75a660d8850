-- Keeps one user's large sends from pushing everybody's messages out of the log. The rate limit bounds small ones.
-- A user's share is their newest large sends, up to an eighth of the log's bytes, listed as {seq, size, running total}.
-- Their older ones are SURPLUS, a sorted set of seqs. A log that is too large takes the data out of those first, which
-- leaves their recipients a gap, and everyone else a whole replay.
local Budget = include('budget')
local Epochs = include('epochs')
local Log = include('messages/log')
local Tenant = include('tenant')
local Shares = {}

local SURPLUS, FAIR_SHARE, MOST_POPS = Epochs.key('log', 'surplus'), 1 / 8, 200

function Shares.add(user, seq, size)
  local share, keep, floor = Epochs.key('log', redis.sha1hex(user)), Log.retention(), Tenant.number('log_floor')
  local total = size + (select(3, cmsgpack.unpack(call('LINDEX', share, -1) or cmsgpack.pack(0, 0, 0))))
  local length = call('RPUSH', share, cmsgpack.pack(seq, size, total))
  call('PEXPIRE', share, keep.ms)
  for _ = 1, math.min(length - 1, MOST_POPS) do
    local oldest, its_size, its_total = cmsgpack.unpack(call('LINDEX', share, 0))
    if oldest > floor then
      if total - its_total + its_size <= FAIR_SHARE * keep.bytes then break end
      call('ZADD', SURPLUS, oldest, oldest)
      call('ZREMRANGEBYSCORE', SURPLUS, 0, floor)
      call('PEXPIRE', SURPLUS, keep.ms)
    end
    call('LPOP', share)
  end
end

-- sockets/publisher.py puts a send's data last. Without data, a node takes the message for one that it cannot read.
local function without_data(body)
  local at = string.find(body, ',"data":', 1, true)
  return at and string.sub(body, 1, at - 1) .. '}' or body
end

-- Empties surplus messages, the oldest first, until the log has `most_bytes`. Returns false if the budget ends first.
function Shares.shed(most_bytes)
  while Tenant.record.log_bytes > most_bytes do
    local seq = tonumber(call('ZRANGE', SURPLUS, 0, 0)[1])
    if not seq then break end
    if Budget.is_spent() then return false end
    local Copies = include('withdrawal/copies')
    local entry, event = Copies.find_logged(seq)
    if entry then
      local bodies, before = event[Copies.BODIES], event[Copies.FIRST] - 1
      for _, each in ipairs(call('ZRANGE', SURPLUS, seq, entry.last, 'BYSCORE')) do
        bodies[each - before] = without_data(bodies[each - before])
      end
      Log.rewrite(entry, cmsgpack.pack(event))
    end
    call('ZREMRANGEBYSCORE', SURPLUS, 0, entry and entry.last or seq)
    Budget.spend(30)
  end
  return true
end

return Shares
