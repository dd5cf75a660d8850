-- Frees a full Redis of all the tenant's items.
include('items/items').drop('DEL')
return reply(true)
