-- For wrk, with one connection a thread: takes a lock, then releases it by its token.
local callers, token = 0, nil

function setup(thread)
  callers = callers + 1
  thread:set('name', os.time() .. '-' .. callers)
end

function request()
  local line = token and 'DELETE /locks/%s?token=' .. token or 'POST /locks/%s?ttl=30s'
  return line:format(name) .. ' HTTP/1.1\r\nhost: localhost\r\n\r\n'
end

function response(_, headers)
  token = headers['tenure-token']
end
