-- Empties the scratch hash of `tenure check`, and tries the commands that the script needs only
-- now and then. Returns whether it may publish.
local cursor = '0'
repeat
  local page = redis.call('HSCAN', KEYS[1], cursor)
  cursor = page[1]
  for i = 1, #page[2], 2 do
    redis.call('HDEL', KEYS[1], page[2][i])
  end
until cursor == '0'
redis.call('HGET', KEYS[1], '')
redis.call('HLEN', KEYS[1])
return type(redis.pcall('PUBLISH', KEYS[1], 'C')) == 'number' and 1 or 0
