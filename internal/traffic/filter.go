package traffic

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// Filter selects the entries to count. The zero value selects all.
type Filter struct {
	// Since leaves out earlier entries, and those without a time.
	Since time.Time
	Site  Site
}

var daysOrWeeks = regexp.MustCompile(`[\d.]+[dw]`)

// ParseSince reads a duration before now, which may be in days or weeks, or a date or time.
func ParseSince(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	inHours := daysOrWeeks.ReplaceAllStringFunc(strings.ToLower(text), func(part string) string {
		n, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil {
			return part
		}
		if strings.HasSuffix(part, "w") {
			n *= 7
		}
		return fmt.Sprintf("%fh", n*24)
	})
	age, err := time.ParseDuration(inHours)
	if err != nil || age <= 0 {
		return time.Time{}, fmt.Errorf("%q is neither a positive duration, such as 12h or 7d, nor a date, such as 2026-01-31", text)
	}
	return now.Add(-age), nil
}

// Site selects requests by their host. The zero value selects all.
type Site struct {
	host     string
	port     string // empty for any
	wildcard bool   // the site is the names one label below host
}

// ParseSite reads a site's address as a Caddyfile has it, such as example.com, *.example.com or https://example.com:8443.
func ParseSite(text string) (Site, error) {
	authority := text
	if _, rest, hasScheme := strings.Cut(text, "://"); hasScheme {
		authority = rest
	}
	authority, wildcard := strings.CutPrefix(strings.TrimSuffix(authority, "/"), "*.")
	host, port := splitHost(authority)
	host, err := agents.NormalHost(host)
	if err != nil {
		return Site{}, fmt.Errorf("%q is not a host with an optional port, such as example.com", text)
	}
	return Site{host, port, wildcard}, nil
}

// splitHost returns the host in lower case, without brackets or a final dot.
func splitHost(authority string) (host, port string) {
	if strings.Count(authority, ":") > 1 && !strings.HasPrefix(authority, "[") {
		return strings.ToLower(authority), "" // a bare IPv6 address
	}
	u := url.URL{Host: authority}
	return strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")), u.Port()
}

func (s Site) selects(e *accesslog.Entry) bool {
	if s.host == "" {
		return true
	}
	host, port := splitHost(e.Host)
	if s.wildcard {
		_, host, _ = strings.Cut(host, ".")
	}
	usualPort := "80"
	if e.TLS {
		usualPort = "443"
	}
	return host == s.host && (s.port == "" || s.port == cmp.Or(port, usualPort))
}
