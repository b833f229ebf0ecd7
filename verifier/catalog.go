package verifier

import (
	_ "embed"
	"encoding/json"
	"slices"
	"sync"
)

//go:embed catalog.json
var catalogJSON []byte

var decodedCatalog = sync.OnceValue(func() (bots []Bot) {
	if err := json.Unmarshal(catalogJSON, &bots); err != nil {
		panic("the embedded catalog.json is not valid: " + err.Error())
	}
	return bots
})

// Catalog returns the well-known bots, sorted by name: those that sign, which have a URL, and the
// crawlers that are known by their User-Agent. Each call returns a new copy, which the caller may change.
func Catalog() []Bot {
	bots := slices.Clone(decodedCatalog())
	for i := range bots {
		b := &bots[i]
		b.UserAgents, b.RobotsTokens = slices.Clone(b.UserAgents), slices.Clone(b.RobotsTokens)
		b.Addresses, b.ReverseDNS = slices.Clone(b.Addresses), slices.Clone(b.ReverseDNS)
	}
	return bots
}
