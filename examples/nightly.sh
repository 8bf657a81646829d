#!/bin/sh
# From every pod's crontab: one of them does the work.
case $(curl -sS -o /dev/null -w '%{http_code}' "${TENURE_URL:-http://localhost:4040}/once/report" \
  --data-urlencode 'cron=0 3 * * *' -d tz=Europe/Paris) in
  200) echo "building the report" ;;
  409) echo "another pod has it" ;;
  *) echo "cannot tell" >&2; exit 1 ;;
esac
