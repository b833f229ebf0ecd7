package verifier

import (
	_ "embed"
	"encoding/json"
)

//go:embed catalog.json
var catalogJSON []byte

// Catalog returns the well-known bots, sorted by name: those that sign, which have a URL, and the
// crawlers that are known by their User-Agent. Each call decodes a new copy, which the caller may change.
func Catalog() []Bot {
	var bots []Bot
	if err := json.Unmarshal(catalogJSON, &bots); err != nil {
		panic("the embedded catalog.json is not valid: " + err.Error())
	}
	return bots
}
