-- A revocation refuses the tokens that were issued before it, of one user or of the whole tenant.
-- KEY is a sorted set of "<kind> <hash of the user>", scored by the latest `iat` refused, in microseconds.
-- The hash lets an entry outlive an erased id. An expiry would let Redis evict the key, so `prune` bounds it instead.
-- Writing needs args.leeway and args.token_lifetime, in seconds.
local Revocations = {}

local KEY, MICRO = key('revoked'), 1000000

local function hash_of(user)
  return redis.sha1hex(hash_tag .. (user or ''))
end

-- Tokens that were issued before this score have all expired.
local function horizon()
  return (clock[1] - args.token_lifetime - args.leeway - 1) * MICRO
end

local function seconds(score)
  return math.floor((tonumber(score) or 0) / MICRO)
end

-- Returns why a token with this `iat` is refused, or false; and the latest `iat` that is refused, in seconds.
-- The reasons are 'erased', 'disconnected', and 'renew' after Redis has lost a revocation.
-- Without a user, only the revocations of the whole tenant count.
function Revocations.check(user, issued_at)
  local own, all = hash_of(user), hash_of()
  local scores = call('ZMSCORE', KEY, 'erased ' .. all, 'erased ' .. own, 'disconnected ' .. own, 'renew ' .. all)
  local erased = math.max(seconds(scores[1]), seconds(scores[2]))
  local disconnected, renew = seconds(scores[3]), seconds(scores[4])
  local refusal = issued_at <= erased and 'erased' or issued_at <= disconnected and 'disconnected'
    or issued_at <= renew and 'renew'
  return refusal, math.max(erased, disconnected, renew)
end

-- The newest entry and its score, or '' and 0.
function Revocations.latest()
  local found = call('ZRANGE', KEY, '-1', '-1', 'WITHSCORES')
  return found[1] or '', tonumber(found[2]) or 0
end

-- The tenant's field `revoked` has the latest `iat` that any entry refuses, which spares newer tokens the look-up.
function Revocations.note_newest()
  local record = key('tenant')
  if exists(record) then call('HSET', record, 'revoked', seconds(select(2, Revocations.latest()))) end
end

function Revocations.prune()
  local expired = math.min(call('ZCOUNT', KEY, '-inf', horizon()), 1000)
  if expired > 0 then call('ZREMRANGEBYRANK', KEY, 0, expired - 1) end
end

-- Scores only rise, so that the highest is always the latest revocation.
local function add(kind, user, latest)
  call('ZADD', KEY, math.max((clock[1] + args.leeway + 1) * MICRO + clock[2], latest + 1), kind .. ' ' .. hash_of(user))
  Revocations.note_newest()
end

-- `kind` is 'disconnected' or 'erased'.
function Revocations.add(kind, user)
  add(kind, user, select(2, Revocations.latest()))
  Revocations.prune()
end

-- Takes an earlier result of `latest`. If Redis has lost that entry, nobody knows which others went with it, so all
-- the tenant's tokens from before it must be renewed. Returns whether it was lost.
function Revocations.restore(entry, score)
  if score <= horizon() or call('ZCOUNT', KEY, score, score) > 0 then return false end
  local renew = 'renew ' .. hash_of()
  for _, found in ipairs(call('ZMSCORE', KEY, entry, renew, 'erased ' .. hash_of())) do
    if found and tonumber(found) >= score then return false end
  end
  call('ZADD', KEY, score, renew)
  Revocations.note_newest()
  return true
end

-- The score of the revocation of the whole tenant, or 0.
function Revocations.mark_of_erasing()
  return tonumber(call('ZSCORE', KEY, 'erased ' .. hash_of())) or 0
end

-- Leaves only the revocation of the whole tenant, which covers those of its users.
function Revocations.erase_tenant()
  local _, latest = Revocations.latest()
  call('UNLINK', KEY)
  add('erased', nil, latest)
end

return Revocations
