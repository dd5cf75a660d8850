-- Finds the users in args.segments, as far as its budget allows. Each is a `Segment`; a lasting one may have `among`,
-- the only indexes to look at. Otherwise the answer is limited to the bitmap ARGV[2] or the users of args.attachment.
-- args.resume  how far the last call got with the first of them
-- Returns {where to resume the last segment or 0, the stamp of the last change of a segment, then per segment
-- what `intersect` gives}.
local Attachment = include('presence/attachment')
local Bits = include('bits')
local Buckets = include('segments/buckets')
local Budget = include('budget')
local Days = include('activity/days')
local Flags = include('segments/flags')
local Indexes = include('indexes')
local Places = include('segments/places')
local Resolver = include('audiences/resolver')
local Tenant = include('tenant')

local SPARE, MASK = key('scratch', 'spare'), key('scratch', 'mask')
local within = args.attachment and Attachment.require()
if ARGV[2] then
  within = MASK
  call('SET', MASK, ARGV[2])
end

-- Each returns its finds, and where to resume if they are not all.
local kinds = {}

function kinds.flag(segment)
  local name = Flags.key(segment.name)
  if segment.among then return {Bits.where(segment.among, Indexes.read(name, segment.among), 1)} end
  return Resolver.intersect(name, within)
end

function kinds.bucket(segment)
  local experiment = Buckets.load_experiment(segment.experiment)
  local code = Buckets.code_of(experiment, segment.name)
  if not code then return {{}} end
  if segment.among then return {Bits.where(segment.among, Buckets.read_codes(experiment, segment.among), code)} end
  Buckets.collect(experiment, code, SPARE)
  return Resolver.intersect(SPARE, within)
end

function kinds.active(segment, from)
  if args.attachment then return Resolver.intersect(within) end -- whoever has a socket is active today
  Indexes.combine('OR', Resolver.SCRATCH, key('online-users'))
  for age = from, segment.days - 1 do
    Indexes.combine('OR', Resolver.SCRATCH, Resolver.SCRATCH, Days.key('active', Days.today - age))
    if Budget.is_spent() and age + 1 < segment.days then
      return Resolver.intersect(Resolver.SCRATCH, within), age + 1
    end
  end
  return Resolver.intersect(Resolver.SCRATCH, within)
end

function kinds.near(segment, from)
  local found, last = {}, Places.run_of(Tenant.number('users'))
  for run = from, last do
    local places = Places.fresh(run)
    local hits = call('GEOSEARCH', places, 'FROMLONLAT', segment.longitude, segment.latitude,
      'BYRADIUS', segment.meters, 'm')
    Budget.spend(20 + #hits + call('ZCARD', places) / 8)
    if within and #hits > 0 then hits = Bits.where(hits, Bits.read(within, hits), 1) end
    for _, index in ipairs(hits) do found[#found + 1] = index end
    if Budget.is_spent() and run < last then return {found}, run + 1 end
  end
  return {found}
end

local resolved = {0, Tenant.record and Tenant.record.segment_change or ''}
for i, segment in ipairs(args.segments) do
  local found, resume = {{}}, nil
  if Tenant.record then found, resume = kinds[segment.kind](segment, i == 1 and args.resume or 0) end
  resolved[1], resolved[i + 2] = resume or 0, found
  if Budget.is_spent() then break end
end
call('DEL', Resolver.SCRATCH, SPARE, MASK)
return resolved
