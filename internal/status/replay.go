package status

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// ReplayStore is where the server remembers nonces.
type ReplayStore struct {
	// Kind is "memory" or "redis".
	Kind string `json:"kind"`
	// State is "ok", "full" if a share of the memory has no room, or "unavailable" if Redis fails.
	State     string `json:"state"`
	LastError string `json:"last_error,omitempty"`
	// Nonces, Capacity and Shares are known only of the memory. The fullest share is first.
	Nonces   int     `json:"nonces,omitempty"`
	Capacity int     `json:"capacity,omitempty"`
	Shares   []Share `json:"shares,omitempty"`
}

// Share is a bot's part of the nonces in memory. Limit is lower while other bots have taken the room.
type Share struct {
	Name  string `json:"name"`
	Held  int    `json:"held"`
	Limit int    `json:"limit"`
}

// Fill is 1 when the share has no room.
func (s Share) Fill() float64 { return float64(s.Held) / float64(max(s.Limit, s.Held, 1)) }

// MemoryStore describes the nonces in memory.
func MemoryStore(usage verifier.Usage) *ReplayStore {
	store := &ReplayStore{Kind: "memory", State: "ok", Nonces: usage.Nonces, Capacity: replay.Capacity, Shares: FullestShares(usage.NonceShares)}
	if len(store.Shares) > 0 && store.Shares[0].Fill() == 1 {
		store.State = "full"
	}
	return store
}

// RedisStore describes a Redis by the outcome of a probe.
func RedisStore(err error) *ReplayStore {
	if err != nil {
		return &ReplayStore{Kind: "redis", State: string(stateUnavailable), LastError: err.Error()}
	}
	return &ReplayStore{Kind: "redis", State: "ok"}
}

// FullestShares sorts the shares, the fullest first. Those of the agents that have no name are folded
// into "(registry)", which is the fullest of them, and "(discovered)". No bot can have either name.
func FullestShares(all []verifier.NonceShare) []Share {
	fullest := map[string]Share{}
	for _, s := range all {
		share := Share{cmp.Or(s.Bot, "(discovered)"), s.Held, s.Limit}
		if s.Agent != "" {
			share.Name = "(registry)"
		}
		if share.Fill() >= fullest[share.Name].Fill() {
			fullest[share.Name] = share
		}
	}
	return slices.SortedFunc(maps.Values(fullest), func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Fill(), a.Fill()), cmp.Compare(a.Name, b.Name))
	})
}
