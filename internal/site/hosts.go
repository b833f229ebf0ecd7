package site

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// Hosts is a set of host names. The zero value is empty.
type Hosts struct {
	// Any is set by "*", which accepts signatures for every host, but names none.
	Any bool

	exact   map[string]bool
	parents map[string]bool // of the entries that start with "*."
}

// ParseHosts reads host names, of which "*.example.com" stands for any one label under that domain.
func ParseHosts(entries []string) (Hosts, error) {
	hosts := Hosts{exact: map[string]bool{}, parents: map[string]bool{}}
	for _, entry := range entries {
		if entry == "*" {
			hosts.Any = true
			continue
		}
		name, wildcard := strings.CutPrefix(entry, "*.")
		name, err := agents.NormalHost(strings.Trim(name, "[]"))
		if err != nil {
			return Hosts{}, fmt.Errorf("%w; give it without a scheme or port", err)
		}
		if wildcard {
			hosts.parents[name] = true
		} else {
			hosts.exact[name] = true
		}
	}
	return hosts, nil
}

// Name reports whether an entry other than "*" matches host, which is in lower case and has no port.
func (h *Hosts) Name(host string) bool {
	if h.exact[host] {
		return true
	}
	label, parent, _ := strings.Cut(host, ".")
	return label != "" && h.parents[parent]
}

// Hostname returns the host in lower case, without its port or brackets.
func Hostname(hostPort string) string { return strings.ToLower((&url.URL{Host: hostPort}).Hostname()) }
