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
	// Agents has one entry for each key set, key file and client certificate.
	Agents []Agent `json:"agents"`
	// Bots has one entry for each name, with all of that bot's proofs.
	Bots       []Bot  `json:"bots"`
	Registries []List `json:"registries"`
	// Others are the sources that belong to no bot: robots.txt, and the roots for fetches.
	Others []List `json:"others,omitempty"`
	// UnlistedClaims are what requests said, with no proof.
	UnlistedClaims []claims.Claim `json:"unlisted_claims"`
	// ReplayStore is left out of the status of one bot, and of a refresh.
	ReplayStore *ReplayStore `json:"replay_store,omitempty"`
}

// Tally counts requests by some word, such as their reason.
type Tally map[string]uint64

// Counts has a tally for each bot's name, as the fields of [Bot] describe them.
type Counts struct{ Verdicts, Methods, Actions map[string]Tally }

// Bot is what is known of one name.
type Bot struct {
	Name string `json:"name"`
	// Catalog is set if the bot comes from the catalog, and the config does not name it.
	Catalog bool    `json:"catalog,omitempty"`
	Proofs  []Proof `json:"proofs"`
	// Verdicts counts the requests that claimed this name, by reason or as "verified".
	Verdicts Tally `json:"verdicts,omitempty"`
	// Methods counts the verified requests by their proof.
	Methods Tally `json:"methods,omitempty"`
	// Actions counts what block, robots and limit did. Under observe, each starts with "would_be_".
	Actions Tally `json:"actions,omitempty"`
	// Failures are set only in the status of one bot. The latest is first.
	Failures []Failure `json:"failures,omitempty"`
}

// Agent is a proof by signature or certificate, with the verdicts of its bot.
type Agent struct {
	Name string `json:"name"`
	Proof
	Verdicts Tally `json:"verdicts"`
}

// Proof is one thing by which a bot is claimed or proved.
type Proof struct {
	Source verifier.SourceKind `json:"source"`
	// URL and KeysURL are set for a key set, and Location for any other source.
	URL      string `json:"url,omitempty"`
	KeysURL  string `json:"keys_url,omitempty"`
	Location string `json:"location,omitempty"`
	Fetch
	Keys    []Key `json:"keys"`
	Entries int   `json:"entries,omitempty"`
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

// New describes the sources.
func New(sources []verifier.Source, counts Counts) *Status {
	slices.SortFunc(sources, func(a, b verifier.Source) int {
		return cmp.Or(cmp.Compare(a.Bot, b.Bot), cmp.Compare(b.Agent, a.Agent), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Location, b.Location))
	})
	s := &Status{Agents: []Agent{}, Bots: []Bot{}, Registries: []List{}, UnlistedClaims: []claims.Claim{}}
	for _, source := range sources {
		list := List{source.Location, fetchOf(&source), source.Entries}
		switch source.Kind {
		case verifier.SourceRegistry:
			s.Registries = append(s.Registries, list)
		case verifier.SourceRobots, verifier.SourceCAFile:
			s.Others = append(s.Others, list)
		case verifier.SourceUserAgent, verifier.SourceAddresses, verifier.SourceReverseDNS: // only under their bot
		default:
			agent := Agent{source.Bot, proofOf(&source), Tally{}}
			if source.Bot != "" {
				maps.Copy(agent.Verdicts, counts.Verdicts[source.Bot])
			}
			s.Agents = append(s.Agents, agent)
		}
		if source.Bot != "" {
			s.addProof(&source, counts)
		}
	}
	return s
}

// addProof relies on the sources being sorted by bot.
func (s *Status) addProof(source *verifier.Source, counts Counts) {
	if name := source.Bot; len(s.Bots) == 0 || s.Bots[len(s.Bots)-1].Name != name {
		s.Bots = append(s.Bots, Bot{Name: name, Catalog: true, Verdicts: counts.Verdicts[name], Methods: counts.Methods[name], Actions: counts.Actions[name]})
	}
	bot := &s.Bots[len(s.Bots)-1]
	bot.Catalog = bot.Catalog && source.BuiltIn
	bot.Proofs = append(bot.Proofs, proofOf(source))
}

func proofOf(source *verifier.Source) Proof {
	p := Proof{Source: source.Kind, URL: source.Agent, Fetch: fetchOf(source), Keys: []Key{}, Entries: source.Entries}
	if source.Agent != "" {
		p.KeysURL = source.Location
	} else {
		p.Location = source.Location
	}
	for _, key := range source.Keys {
		p.Keys = append(p.Keys, Key(key))
	}
	return p
}

func fetchOf(source *verifier.Source) Fetch {
	f := Fetch{Fetched: source.Fetched, FreshUntil: source.FreshUntil}
	if source.Err != nil {
		f.LastError = source.Err.Error()
	}
	revocable := source.Kind.Revocable()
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
