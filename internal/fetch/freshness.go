package fetch

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// freshnessLimits are how long a response is fresh at least, if it does not say, and at most.
type freshnessLimits struct{ least, unstated, most time.Duration }

// freshness returns how long a response stays fresh (RFC 9111, section 4.2). Stored is its header
// as a 304 left it, and latest is the header just received.
func (l freshnessLimits) freshness(stored, latest http.Header, now time.Time) time.Duration {
	date, err := http.ParseTime(latest.Get("Date"))
	if err != nil {
		date = now
	}
	lifetime, stated := Lifetime(stored, date)
	if !stated {
		return l.unstated
	}
	age := max(seconds(latest.Get("Age")), now.Sub(date).Truncate(time.Second))
	return min(max(lifetime-age, l.least), l.most)
}

// Lifetime returns the freshness lifetime that a header sent at date states, for a private cache.
// Of conflicting directives the strictest holds, and a value that does not parse counts as zero.
func Lifetime(header http.Header, date time.Time) (lifetime time.Duration, stated bool) {
	for directive := range strings.SplitSeq(strings.Join(header.Values("Cache-Control"), ","), ",") {
		name, value, qualified := strings.Cut(strings.ToLower(strings.TrimSpace(directive)), "=")
		if name == "no-store" || (name == "no-cache" && !qualified) {
			return 0, true
		}
		if age := seconds(strings.Trim(value, `"`)); name == "max-age" && (!stated || age < lifetime) {
			lifetime, stated = age, true
		}
	}
	if stated || header.Get("Expires") == "" {
		return lifetime, stated
	}
	return until(header.Get("Expires"), date), true
}

func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	return max(seconds(value), until(value, now))
}

// seconds reads delta-seconds (section 1.2.2), which saturate.
func seconds(text string) time.Duration {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0
	}
	return time.Duration(n) * time.Second
}

func until(httpDate string, from time.Time) time.Duration {
	t, err := http.ParseTime(httpDate)
	if err != nil {
		return 0
	}
	return max(t.Sub(from), 0)
}
