-- Up to args.limit of the users who have args.flag, from the index args.from, as `FlagPage`.
local Epochs = include('epochs')
local Flags = include('segments/flags')
local Page = include('audiences/page')
local Tenant = include('tenant')

if not Tenant.record then return reply({count = 0, users = {}}) end
local page = Page.of(Flags.key(args.flag))
page.count = tonumber(call('HGET', Epochs.key('flags'), args.flag)) or 0
return reply(page)
