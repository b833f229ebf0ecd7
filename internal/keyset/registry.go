package keyset

import (
	"context"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
)

var registryKind = &fetch.Kind[agents.Registry]{
	Noun:     "registry",
	Accept:   func(string) string { return "text/plain, */*;q=0.1" },
	Limit:    agents.MaxRegistryBytes,
	Parse:    agents.ParseRegistry,
	Skipped:  func(r *agents.Registry) string { return describeSkipped(r.Skipped, r.FirstSkipped) },
	MinFresh: minFresh, DefaultFresh: defaultFresh, MaxFresh: maxFresh, MaxStale: maxStale,
	RedirectFix: "name that URL in the config instead",
	Stored:      true,
}

// Registry is the cached list of agents at one URL or in one file.
type Registry = fetch.Document[agents.Registry]

// OpenRegistry is [fetch.Open] for an https URL or the path of a file. A registry is always kept fresh.
func OpenRegistry(f *fetch.Fetcher, source string) (*Registry, error) {
	return fetch.Open(f, registryKind, source, fetch.Forever)
}

// FindAgent returns the URL that one of the registries lists for id. It fails, with [ErrUnavailable],
// only if none does and one of them is unavailable.
func FindAgent(ctx context.Context, registries []*Registry, id string) (url agents.URL, found bool, err error) {
	var pending []*Registry // asked last, so that they cannot delay the agents of the others
	for _, registry := range registries {
		status := registry.Status()
		if !status.Usable {
			pending = append(pending, registry)
		} else if url, found = status.Value.URLs[id]; found {
			return url, true, nil
		}
	}
	for _, registry := range pending {
		status := registry.Get(ctx)
		if !status.Usable {
			err = ErrUnavailable
		} else if url, found = status.Value.URLs[id]; found {
			return url, true, nil
		}
	}
	return url, false, err
}
