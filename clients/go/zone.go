package tenure

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// zoneFor gives the zone to send with a schedule: the local one, unless the caller or the expression names another.
func zoneFor(cron, given string) (string, error) {
	if given != "" || cron == "" || strings.Contains(cron, "TZ=") {
		return given, nil
	}
	name, isSet := os.LookupEnv("TZ")
	if name = strings.TrimPrefix(name, ":"); !isSet {
		name = "/etc/localtime"
	}
	if target, err := os.Readlink(name); err == nil {
		name = target
	}
	if _, after, found := strings.Cut(name, "zoneinfo/"); found {
		name = after
	}
	// A zone file that is mounted over /etc/localtime keeps the name Etc/UTC, whatever is in it.
	if strings.Index(name, "/") > 0 && !strings.HasPrefix(name, "Etc/") {
		return name, nil
	}
	offsetIn := func(month time.Month) string {
		return time.Date(time.Now().Year(), month, 1, 0, 0, 0, 0, time.Local).Format("-07:00")
	}
	if offset := offsetIn(time.January); offset != offsetIn(time.July) {
		return "", fmt.Errorf("%w: the local time zone has no name; set TZ to one such as Europe/Paris", ErrInvalid)
	} else if offset != "+00:00" {
		return offset, nil
	}
	return "UTC", nil
}
