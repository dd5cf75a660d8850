-- The tabs in args.team, each as {"<user>\n<tab>", its JSON}.
local Attachment = include('presence/attachment')
local Here = include('here/here')
local Tenant = include('tenant')

if args.attachment then Attachment.require() else Tenant.refuse_if_stale() end
local attachments, entries, tabs = set_of(call('HKEYS', Attachment.KEY)), call('HGETALL', Here.key(args.team)), {}
for i = 1, #entries, 2 do
  local attachment, _, json = Here.parse(entries[i + 1])
  if attachments[attachment] then
    tabs[#tabs + 1] = {entries[i], json}
  else -- left from before Redis lost the tenant's record
    Here.remove(args.team, entries[i], attachment)
  end
end
return reply(tabs)
