#!/bin/sh
# The app in the cluster tests. It reports to a list in Redis, which outlives its pod.
# A line is: what happened, the pod, the node's uptime before and after, and a detail.
now() { cut -d' ' -f1 /proc/uptime; }
report() { printf 'RPUSH reports "%s %s %s %s %s"\r\nQUIT\r\n' "$1" "$(hostname)" "$2" "$(now)" "$3" | nc redis 6379 >/dev/null; }

if [ -n "${GATEWAY_INTERFACE-}" ]; then
  [ -z "${HTTP_IDEMPOTENCY_KEY-}" ] || report job "$(now)" "$HTTP_IDEMPOTENCY_KEY"
  printf 'Content-Type: text/plain\r\n\r\n'
  hostname
  exit
fi

# After SIGTERM it works on for as long as /tmp/busy exists, and a little longer for calls in flight.
trap 'stopping=1' TERM
httpd -p 8080 -h /www
while [ -z "${stopping-}" ] || [ -e /tmp/busy ]; do
  [ ! -e /tmp/crash ] || exit 1
  asked=$(now)
  token=$(wget -qO- "$TENURE_URL/leader" 2>/dev/null | sed 's/.*"token":\([0-9]*\).*/\1/')
  [ -z "$token" ] || report yes "$asked" "$token"
  sleep 0.2
done
sleep 0.5
report exit "$(now)" -
