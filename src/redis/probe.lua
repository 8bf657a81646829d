-- Leaves a field that a second connection can delete only if it reaches the same server.
-- It is shaped like a record, so that one left behind is swept.
redis.call('HDEL', KEYS[1], '')
local expires = (redis.call('TIME')[1] + 60) * 1e6
return redis.call('HSET', KEYS[1], ARGV[1], string.format('q\t0\t%d\t60000000\t', expires))
