-- Users' last positions, in one geo set per run of indexes, so that no search can block Redis for long.
-- A sorted set beside each holds when its positions expire.
local Budget = include('budget')
local Epochs = include('epochs')
local Places = {}

local PLACES_PER_KEY = 4096

function Places.run_of(index)
  return math.floor(index / PLACES_PER_KEY)
end

function Places.keys(run)
  return Epochs.key('places', run), Epochs.key('place-expiry', run)
end

function Places.remove(run, indexes)
  for _, name in ipairs({Places.keys(run)}) do call_sliced('ZREM', name, indexes) end
  Budget.spend(2 * #indexes)
end

-- The run's geo set, rid of what has expired.
function Places.fresh(run)
  local places, expiry = Places.keys(run)
  Places.remove(run, call('ZRANGE', expiry, '-inf', now, 'BYSCORE'))
  return places
end

return Places
