package agents

import (
	_ "embed"
	"encoding/json"
	"sync"
)

// Entry is an agent in the catalog.
type Entry struct {
	Name     string `json:"name"`
	Operator string `json:"operator"`
	Purpose  string `json:"purpose"`
	URL      string `json:"url"`
}

// The catalog holds URLs, never keys, and only agents that sign for their own operator: a service
// that signs for any paying customer would lend its name to all of them.
//
//go:embed catalog.json
var catalogJSON []byte

// Catalog returns the built-in agents. Callers must not change the list.
var Catalog = sync.OnceValue(func() (entries []Entry) {
	if err := json.Unmarshal(catalogJSON, &entries); err != nil {
		panic(err)
	}
	return entries
})
