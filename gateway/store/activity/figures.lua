-- Per day: a sorted set of each team's durable messages, and for each team a HyperLogLog of who sent them.
local Days = include('activity/days')
local Figures = {}

-- Counts the messages at these positions. Each has its `teams`, and a user in `senders` unless a backend sent it.
function Figures.count_messages(positions, teams, senders)
  local counts, counted_for, indexes = {}, {}, {}
  for _, i in ipairs(positions) do
    for _, team in ipairs(teams[i]) do
      if counted_for[team] ~= i then -- a message may name a team twice
        counts[team], counted_for[team] = (counts[team] or 0) + 1, i
        if senders[i] then
          indexes[team] = indexes[team] or {}
          table.insert(indexes[team], string.match(senders[i].record, '^%d+'))
        end
      end
    end
  end
  if not next(counts) then return end
  local scores = Days.key('team-messages', Days.today)
  for team, count in pairs(counts) do
    call('ZINCRBY', scores, string.format('%d', count), team)
    local name = indexes[team] and Days.key('team-senders', Days.today, team)
    if name and call('PFADD', name, unpack(indexes[team])) == 1 then Days.expire_with(Days.today, name) end
  end
  Days.expire_with(Days.today, scores)
end

return Figures
