"""Who is online, who is here, and who has received a message."""
