-- The log's position, as a cursor.
return reply(include('messages/log').head())
