-- Puts each of args.users into the bucket of args.experiment that args.choices gives for them, as far as its budget
-- goes. A choice is a position in args.buckets, or 0 for none. With args.keep, those who have a bucket stay in it.
-- Returns the bucket of each user dealt with, or ''.
local Buckets = include('segments/buckets')
local Once = include('once')
local Users = include('segments/users')

return Once.run(function()
  local creates = #args.buckets > 0
  local experiment, codes = Buckets.load_experiment(args.experiment), {[0] = 0}
  for choice, bucket in ipairs(args.buckets) do
    if not Buckets.code_of(experiment, bucket) then
      table.insert(experiment.buckets, bucket)
      table.insert(experiment.counts, 0)
    end
    codes[choice] = Buckets.code_of(experiment, bucket)
  end
  if #experiment.buckets > Buckets.MOST_BUCKETS then
    refuse('BADREQUEST', 'The experiment would have ' .. #experiment.buckets .. ' buckets; the limit is '
      .. Buckets.MOST_BUCKETS .. '.')
  end

  local indexes, positions, done = Users.index(creates)
  local old, new, assigned = Buckets.read_codes(experiment, indexes), {}, {}
  for i = 1, done do assigned[i] = '' end
  for i, position in ipairs(positions) do
    new[i] = args.keep and old[i] > 0 and old[i] or codes[args.choices[position]]
    assigned[position] = experiment.buckets[new[i]] or ''
  end
  Buckets.write_codes(experiment, indexes, old, new)
  if #indexes > 0 then include('access/deltas').announce_segments() end
  return assigned
end)
