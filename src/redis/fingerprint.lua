-- This process's fingerprint, as the script computes it. A Lua that shows no address has none.
local shown = tostring(redis.call)
if not redis.sha1hex or not string.find(shown, '%x%x%x%x%x') then
  return false
end
return string.sub(redis.sha1hex(shown), 1, 16)
