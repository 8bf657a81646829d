-- Removes the scratch hash of `tenure check`, and tries the commands that lease.lua needs only
-- now and then. Returns whether it may publish.
redis.call('HDEL', KEYS[1], 'format', 'group', 'server')
redis.call('HSCAN', KEYS[1], 0)
redis.call('HLEN', KEYS[1])
return type(redis.pcall('PUBLISH', KEYS[1], 'C')) == 'number' and 1 or 0
