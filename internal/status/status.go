// Package status is what the admin API says of a running server, and the commands that show it.
package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// The paths in the admin API.
const (
	Path        = "/web-bot-auth/status"
	RefreshPath = "/web-bot-auth/refresh"
)

// Status is a server's sources and verdicts.
type Status struct {
	// Agents has one entry for each proof of each bot.
	Agents     []Agent `json:"agents"`
	Registries []List  `json:"registries"`
	// Others are the sources that belong to no bot: robots.txt, and the roots for fetches.
	Others []List `json:"others,omitempty"`
	// UnlistedClaims are what requests said, with no proof.
	UnlistedClaims []claims.Claim `json:"unlisted_claims"`
}

// Agent is one proof of a bot.
type Agent struct {
	Name   string              `json:"name"`
	Source verifier.SourceKind `json:"source"`
	// URL and KeysURL are set for a key set, and Location for any other source.
	URL      string `json:"url,omitempty"`
	KeysURL  string `json:"keys_url,omitempty"`
	Location string `json:"location,omitempty"`
	Fetch
	Keys    []Key `json:"keys"`
	Entries int   `json:"entries,omitempty"`
	// Verdicts counts the requests that claimed this name, by reason, or as "verified".
	Verdicts map[string]uint64 `json:"verdicts"`
}

// Key is a public key.
type Key struct {
	Thumbprint string    `json:"thumbprint"`
	Algorithm  string    `json:"algorithm"`
	NotBefore  time.Time `json:"not_before,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
}

// List is a source that belongs to no bot.
type List struct {
	Source string `json:"source"`
	Fetch
	Entries int `json:"entries"`
}

// Fetch says how current a source is.
type Fetch struct {
	State      State     `json:"state"`
	Fetched    time.Time `json:"fetched,omitzero"`
	FreshUntil time.Time `json:"fresh_until,omitzero"`
	LastError  string    `json:"last_error,omitempty"`
}

// State sums up a [Fetch] in one word.
type State string

const (
	stateFresh       State = "fresh"
	stateStale       State = "stale"       // in use through an outage
	stateUnavailable State = "unavailable" // failing, with nothing to use
	stateIdle        State = "idle"        // expired unused; the next request fetches it
	stateNotFetched  State = "not_fetched"
	statePinned      State = "pinned" // stated in the config, or in a file of keys or roots
)

// New describes the sources. Verdicts are the counts for each name.
func New(sources []verifier.Source, verdicts map[string]map[string]uint64) *Status {
	slices.SortFunc(sources, func(a, b verifier.Source) int {
		return cmp.Or(cmp.Compare(a.Bot, b.Bot), cmp.Compare(b.Agent, a.Agent), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Location, b.Location))
	})
	s := &Status{Agents: []Agent{}, Registries: []List{}, UnlistedClaims: []claims.Claim{}}
	for _, source := range sources {
		list := List{source.Location, fetchOf(&source), source.Entries}
		switch source.Kind {
		case verifier.SourceRegistry:
			s.Registries = append(s.Registries, list)
		case verifier.SourceRobots, verifier.SourceCAFile:
			s.Others = append(s.Others, list)
		default:
			s.Agents = append(s.Agents, agentOf(&source, verdicts))
		}
	}
	return s
}

func agentOf(source *verifier.Source, verdicts map[string]map[string]uint64) Agent {
	a := Agent{
		Name: source.Bot, Source: source.Kind, URL: source.Agent, Fetch: fetchOf(source), Keys: []Key{}, Entries: source.Entries,
		Verdicts: map[string]uint64{},
	}
	if source.Agent != "" {
		a.KeysURL = source.Location
	} else {
		a.Location = source.Location
	}
	for _, key := range source.Keys {
		a.Keys = append(a.Keys, Key(key))
	}
	if source.Bot != "" {
		maps.Copy(a.Verdicts, verdicts[source.Bot])
	}
	return a
}

func fetchOf(source *verifier.Source) Fetch {
	f := Fetch{Fetched: source.Fetched, FreshUntil: source.FreshUntil}
	if source.Err != nil {
		f.LastError = source.Err.Error()
	}
	revocable := source.Kind == verifier.SourceKey || source.Kind == verifier.SourceClientCert || source.Kind == verifier.SourceCAFile
	switch {
	case revocable && source.Err != nil:
		f.State = stateUnavailable
	case revocable || !source.Refreshable():
		f = Fetch{State: statePinned}
	case time.Now().Before(source.FreshUntil):
		f.State = stateFresh
	case source.Usable:
		f.State = stateStale
	case source.Err != nil:
		f.State = stateUnavailable
	case source.Fetched.IsZero():
		f.State = stateNotFetched
	default:
		f.State = stateIdle
	}
	return f
}
