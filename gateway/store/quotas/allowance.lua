-- How many more messages the tenant's quota allows. Include it only if `Tenant.record.allowance` is set.
-- That field packs the messages per second, what was left, and when. A large batch leaves a debt.
local Tenant = include('tenant')
local Allowance = {}

-- Sooner retries would only compete for single messages. Nothing goes unused, since a whole second's worth is kept.
local SHORTEST_WAIT_MS = 250

local rate, left, at = cmsgpack.unpack(Tenant.record.allowance)
local is_batch_taken, is_spent = args.batch == 'begun', false
left = math.min(left + math.max(now - at, 0) * rate / 1000, math.max(rate, 1))

function Allowance.is_left()
  return left >= 1 or is_batch_taken
end

-- The caller ends with `save`.
function Allowance.spend(count)
  left, is_batch_taken, is_spent = left - count, args.batch, true
end

function Allowance.save()
  if is_spent then Tenant.save({allowance = cmsgpack.pack(rate, left, now)}) end
end

local function wait_and_text()
  local wait = left >= 1 and 0 or math.max(math.ceil((1 - left) * 1000 / rate), SHORTEST_WAIT_MS)
  return wait, string.format("The tenant's quota is %.10g messages a second. Try again in %.1f s.",
    rate, math.ceil(wait / 100) / 10)
end

-- A follower takes no more at once, so that its backlog leaves no debt for the tenant's clients to wait out.
local share = math.ceil(rate * SHORTEST_WAIT_MS / 1000)

local function refuse_call()
  local wait, text = wait_and_text()
  refuse('QUOTA', string.format('%d %d %s', wait, share, text))
end

function Allowance.check_share(count)
  if args.claim and count > share then refuse_call() end
end

-- The verdict on one of the posts that share a call. A batch is refused as a whole.
function Allowance.refusal()
  if args.batch then refuse_call() end
  local wait, text = wait_and_text()
  return {refusal = {'rate_limited', text}, wait_ms = wait}
end

return Allowance
