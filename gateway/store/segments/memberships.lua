-- For as many of args.users as its budget allows: their bucket in args.experiment, or args.flag if they have it, or ''.
local Buckets = include('segments/buckets')
local Flags = include('segments/flags')
local Indexes = include('indexes')
local Users = include('segments/users')

local indexes, positions, done = Users.index()
local answers = {}
for i = 1, done do answers[i] = '' end
if #indexes == 0 then return reply(answers) end

local experiment = args.experiment and Buckets.load_experiment(args.experiment)
local names = experiment and experiment.buckets or {args.flag}
local codes = experiment and Buckets.read_codes(experiment, indexes) or Indexes.read(Flags.key(args.flag), indexes)
for i, code in ipairs(codes) do
  answers[positions[i]] = names[code] or ''
end
return reply(answers)
