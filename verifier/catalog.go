package verifier

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/catalog"
)

var decoded struct {
	sync.Mutex
	text string
	bots []Bot
}

// builtIns returns the catalog, which it decodes once. Nothing may change the result.
func builtIns() []Bot {
	decoded.Lock()
	defer decoded.Unlock()
	if decoded.text != catalog.JSON {
		decoded.text, decoded.bots = catalog.JSON, nil
		if err := json.Unmarshal([]byte(catalog.JSON), &decoded.bots); err != nil {
			panic("the embedded catalog.json is not valid: " + err.Error())
		}
	}
	return decoded.bots
}

// Catalog returns the well-known bots, sorted by name: those that sign, which have a URL, and the
// crawlers that are known by their User-Agent. Each call returns a new copy, which the caller may change.
func Catalog() []Bot {
	bots := slices.Clone(builtIns())
	for i := range bots {
		b := &bots[i]
		b.UserAgents, b.RobotsTokens = slices.Clone(b.UserAgents), slices.Clone(b.RobotsTokens)
		b.Addresses, b.ReverseDNS = slices.Clone(b.Addresses), slices.Clone(b.ReverseDNS)
	}
	return bots
}
