"""The one order of a tenant: messages, changes of access and connects, handled as Redis saw them."""
