package directory

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

type content interface{ *keys.Set | *agents.Registry }

// format is how one kind of document is asked for and read.
type format[T content] struct {
	noun    string
	request func(source string) request
	parse   func([]byte) (T, error)
	skipped func(T) string
}

var keySetFormat = &format[*keys.Set]{
	noun:    "directory",
	request: keySetRequest,
	parse:   keys.ParseSet,
	skipped: func(set *keys.Set) string { return describeSkipped(len(set.Unusable), set.Unusable...) },
}

var registryFormat = &format[*agents.Registry]{
	noun: "registry",
	request: func(string) request {
		return request{accept: "text/plain, */*;q=0.1", limit: agents.MaxRegistryBytes, redirectFix: "name that URL in the config instead"}
	},
	parse:   agents.ParseRegistry,
	skipped: func(r *agents.Registry) string { return describeSkipped(r.Skipped, r.FirstSkipped) },
}

func keySetRequest(url string) request {
	r := request{accept: agents.MediaType, limit: keys.MaxSetBytes, redirectFix: "set the agent's keys_url to trust it"}
	if !strings.HasSuffix(url, agents.WellKnownPath) {
		r.accept += ", application/jwk-set+json;q=0.9, application/json;q=0.8"
	}
	return r
}

func describeSkipped(count int, first ...error) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d, starting with %v", count, first[0])
}

// KeySet is the cached key set at one URL.
type KeySet = Document[*keys.Set]

// NewKeySet is for a URL that the operator or the catalog chose. It may be at any address.
func NewKeySet(url agents.URL) *KeySet { return newDocument(keySetFormat, url.String(), nil) }

// Query asks for a key.
type Query struct {
	KeyID string
	// Except is the thumbprint of a key that will not do, for a kid that may have passed to a new key.
	Except string
	// Client is who asks, for the limits on discovery.
	Client netip.Addr
}

// FindKey returns the key in set that q asks for.
func FindKey(ctx context.Context, f *Fetcher, set *KeySet, q Query) (key *keys.Key, err error) {
	_, err = set.lookup(ctx, f, q.Client, func(s *keys.Set) bool {
		key = s.Find(q.KeyID)
		return key != nil && key.Thumbprint != q.Except
	})
	return key, err
}

// Registry is the cached list at one URL or in one file.
type Registry = Document[*agents.Registry]

// NewRegistry takes an https URL or the path of a file.
func NewRegistry(source string) *Registry { return newDocument(registryFormat, source, nil) }

// FindAgent returns the URL that one of the registries lists for id. It fails only if none does
// and one of them is unavailable.
func FindAgent(ctx context.Context, f *Fetcher, registries []*Registry, id string) (url agents.URL, found bool, err error) {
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
		list, listErr := registry.lookup(ctx, f, netip.Addr{}, func(*agents.Registry) bool { return true })
		if listErr != nil {
			err = listErr
		} else if url, found = list.URLs[id]; found {
			return url, true, nil
		}
	}
	return url, false, err
}
