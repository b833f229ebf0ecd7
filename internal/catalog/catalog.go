// Package catalog holds the data file of well-known bots, which verifier.Catalog decodes.
package catalog

import _ "embed"

// JSON is the file's text. It is a variable so that tests can put bots on loopback in its place.
//
//go:embed catalog.json
var JSON string
