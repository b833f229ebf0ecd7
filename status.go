package webbotauth

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

const maxClaimsShown = 20

// status is the keystore as the admin API shows it.
type status struct {
	Agents     []agentStatus    `json:"agents"`
	Registries []registryStatus `json:"registries"`
	// UnlistedClaims are what requests said, with no proof.
	UnlistedClaims []claims.Claim `json:"unlisted_claims"`
}

type agentStatus struct {
	Name    string `json:"name"`
	Source  string `json:"source"` // "agent", "catalog", "key", "client_cert", "registry" or "discovered"
	URL     string `json:"url,omitempty"`
	KeysURL string `json:"keys_url,omitempty"`
	fetchStatus
	Keys []keyStatus `json:"keys"`
	// Verdicts counts the requests that claimed this name, by reason, or as "verified".
	Verdicts map[string]uint64 `json:"verdicts"`

	set *directory.KeySet // nil if the agent has no URL
}

type keyStatus struct {
	Thumbprint string    `json:"thumbprint"`
	Algorithm  string    `json:"algorithm"`
	NotBefore  time.Time `json:"not_before,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
}

type registryStatus struct {
	Source string `json:"source"`
	fetchStatus
	Entries int `json:"entries"`
}

type fetchStatus struct {
	State      fetchState `json:"state"`
	Fetched    time.Time  `json:"fetched,omitzero"`
	FreshUntil time.Time  `json:"fresh_until,omitzero"`
	LastError  string     `json:"last_error,omitempty"`
}

type fetchState string

const (
	stateFresh       fetchState = "fresh"
	stateStale       fetchState = "stale"       // in use through an outage
	stateUnavailable fetchState = "unavailable" // failing, with nothing to use
	stateIdle        fetchState = "idle"        // expired unused; the next request fetches it
	stateNotFetched  fetchState = "not_fetched"
	statePinned      fetchState = "pinned"
)

func newFetchStatus(usable bool, fetched, freshUntil time.Time, err error) fetchStatus {
	s := fetchStatus{Fetched: fetched, FreshUntil: freshUntil}
	if err != nil {
		s.LastError = err.Error()
	}
	switch {
	case time.Now().Before(freshUntil):
		s.State = stateFresh
	case usable:
		s.State = stateStale
	case err != nil:
		s.State = stateUnavailable
	case fetched.IsZero():
		s.State = stateNotFetched
	default:
		s.State = stateIdle
	}
	return s
}

func (k *Keystore) status() *status {
	s := &status{Agents: []agentStatus{}, Registries: []registryStatus{}, UnlistedClaims: k.unlistedClaims()}
	verdicts := map[string]map[string]uint64{}
	for o, count := range k.stats.counts() {
		if verdicts[o.name] == nil {
			verdicts[o.name] = map[string]uint64{}
		}
		verdicts[o.name][cmp.Or(string(o.reason), string(o.status))] = count
	}
	for _, p := range k.policies {
		s.Agents = append(s.Agents, k.agentsOf(p)...)
	}
	// Several sites may list the same agent.
	order := func(a, b agentStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.URL, b.URL), cmp.Compare(a.KeysURL, b.KeysURL),
			slices.CompareFunc(a.Keys, b.Keys, func(a, b keyStatus) int { return cmp.Compare(a.Thumbprint, b.Thumbprint) }))
	}
	slices.SortStableFunc(s.Agents, order)
	s.Agents = slices.CompactFunc(s.Agents, func(a, b agentStatus) bool { return order(a, b) == 0 })
	for i := range s.Agents {
		s.Agents[i].Verdicts = map[string]uint64{}
		maps.Copy(s.Agents[i].Verdicts, verdicts[s.Agents[i].Name])
	}

	for _, source := range slices.Sorted(maps.Keys(k.registries)) {
		cached := k.registries[source].Status()
		r := registryStatus{Source: source, fetchStatus: newFetchStatus(cached.Usable, cached.Fetched, cached.FreshUntil, cached.Err)}
		if cached.Value != nil {
			r.Entries = len(cached.Value.URLs)
		}
		s.Registries = append(s.Registries, r)
	}
	return s
}

func (k *Keystore) agentsOf(p *policy) (list []agentStatus) {
	for _, agent := range p.listed {
		a := agentStatus{Name: agent.Name, Source: "agent", URL: agent.URL.ID, KeysURL: agent.keysURL.String()}
		if agent.fromCatalog {
			a.Source = "catalog"
		}
		list = append(list, a.with(k.keySets[a.KeysURL].KeySet))
	}
	for _, pinned := range p.verifier.Pinned { // the keys of one name are adjacent
		if len(list) == 0 || list[len(list)-1].Name != pinned.Name {
			list = append(list, agentStatus{Name: pinned.Name, Source: "key", fetchStatus: fetchStatus{State: statePinned}})
		}
		last := &list[len(list)-1]
		last.Keys = append(last.Keys, newKeyStatus(pinned.Key))
	}
	for _, issuer := range p.issuers {
		list = append(list, agentStatus{Name: issuer.Name, Source: "client_cert", fetchStatus: fetchStatus{State: statePinned}, Keys: []keyStatus{}})
	}
	return list
}

// with adds the present state of the agent's key set.
func (a agentStatus) with(set *directory.KeySet) agentStatus {
	cached := set.Status()
	a.set, a.Keys, a.fetchStatus = set, []keyStatus{}, newFetchStatus(cached.Usable, cached.Fetched, cached.FreshUntil, cached.Err)
	if cached.Value != nil {
		for _, key := range cached.Value.Keys {
			a.Keys = append(a.Keys, newKeyStatus(key))
		}
	}
	return a
}

// unnamedAgents returns what the pools hold for an agent ID. There may be too many to list them all.
func (k *Keystore) unnamedAgents(id string) (list []agentStatus) {
	for source, pool := range map[string]*directory.Pool{"registry": k.registered, "discovered": k.discovered} {
		if pool != nil {
			for url, set := range pool.Sets(id) {
				list = append(list, agentStatus{Source: source, URL: id, KeysURL: url, Verdicts: map[string]uint64{}}.with(set))
			}
		}
	}
	return list
}

func newKeyStatus(key *keys.Key) keyStatus {
	return keyStatus{key.Thumbprint, string(key.Algorithms[0]), key.NotBefore, key.Expires}
}

// unlistedClaims leaves out the agents that every handler has come to list or deny since.
func (k *Keystore) unlistedClaims() []claims.Claim {
	unlisted := slices.DeleteFunc(k.stats.claims.All(), func(c claims.Claim) bool {
		return !slices.ContainsFunc(k.policies, func(p *policy) bool { return isUnlisted(p.verifier, c.Agent) })
	})
	return unlisted[:min(len(unlisted), maxClaimsShown)]
}

func isUnlisted(v *verifier.Verifier, agent string) bool {
	return v.Listed[agent] == nil && !v.Denied[agent]
}

func (s *status) only(agent func(agentStatus) bool, registry func(registryStatus) bool) *status {
	return &status{
		Agents:         slices.DeleteFunc(s.Agents, func(a agentStatus) bool { return !agent(a) }),
		Registries:     slices.DeleteFunc(s.Registries, func(r registryStatus) bool { return !registry(r) }),
		UnlistedClaims: []claims.Claim{},
	}
}
