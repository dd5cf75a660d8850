-- What a script changed for whom. Nodes apply it at its place in the order, as `Delta`s; see protocol/events.py.
local AccessLog = include('access/access_log')
local Budget = include('budget')
local History = include('access/history')
local Tenant = include('tenant')
local Deltas = {}

local ADDS = {gained = true, writable = true, entered = true}
local deltas, latest, was_adding = {}, {}, nil

-- `who` is a list of indexes, or a bitmap. Teams, or segments, with the same users share one delta.
function Deltas.add(kind, team, who)
  if #who == 0 then return end
  local listed, bitmap = type(who) == 'table' and table.concat(who, ' ') or '', type(who) == 'string' and who or ''
  -- Additions and removals must keep their order.
  if was_adding ~= ADDS[kind] then latest, was_adding = {}, ADDS[kind] end
  local delta = latest[kind]
  if not delta or delta[3] ~= listed or delta[4] ~= bitmap then
    delta = {kind, {}, listed, bitmap}
    deltas[#deltas + 1], latest[kind] = delta, delta
    Budget.spend(#bitmap / 200)
  end
  table.insert(delta[2], team)
  Budget.spend(1 + #listed / 25)
end

function Deltas.announce(is_removal)
  local of_reading = {}
  for _, delta in ipairs(deltas) do
    if delta[1] == 'gained' or delta[1] == 'lost' then of_reading[#of_reading + 1] = delta end
    -- Users who had no bit to clear, as after an eviction. Nodes must drop them, but the log takes only true deltas.
    if delta[1] == 'absent' then delta[1] = 'lost' end
  end
  if #of_reading > 0 then AccessLog.append(of_reading) end
  History.emit_change('access', is_removal, deltas)
end

-- In place of `announce`, for a script that changes flags or buckets. It sends nothing if nothing has changed.
function Deltas.announce_segments()
  if #deltas == 0 then return end
  local first = deltas[1][2][1]
  AccessLog.append(deltas, string.match(first, '^bucket:[^=]*') or first)
  History.emit_change('segment', false, deltas)
  Tenant.save({segment_change = Tenant.record.change})
end

return Deltas
