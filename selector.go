package webbotauth

import (
	"fmt"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// selector picks bots by name or URL.
type selector struct {
	all   bool
	names []string
	urls  []agents.URL
}

func parseSelector(entries []string) (*selector, error) {
	s := &selector{all: len(entries) == 0}
	for _, entry := range entries {
		switch {
		case entry == "*":
			s.all = true
		case agents.IsURL(entry):
			url, err := agents.Parse(entry)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", entry, err)
			}
			s.urls = append(s.urls, url)
		default:
			s.names = append(s.names, entry)
		}
	}
	return s, nil
}

func (s *selector) selects(name, agent string) bool {
	return s.all || (name != "" && slices.Contains(s.names, name)) ||
		slices.ContainsFunc(s.urls, func(u agents.URL) bool { return u.ID == agent })
}
