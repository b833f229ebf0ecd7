package caddyconf

import (
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// Phase says when a config is being checked.
type Phase int

const (
	// Loading is when Caddy provisions a module, in the server's own environment.
	Loading Phase = iota
	// Adapting is when a Caddyfile becomes JSON, which may happen in another environment.
	Adapting
)

// Defers reports whether text has a placeholder, such as {env.KEYS}, that cannot be replaced yet.
func (p Phase) Defers(text string) bool { return p == Adapting && strings.Contains(text, "{") }

// Expand replaces the placeholders in a path or a URL, unless the phase defers them.
func (p Phase) Expand(text string) (string, error) {
	if !strings.Contains(text, "{") || p.Defers(text) {
		return text, nil
	}
	return caddy.NewReplacer().ReplaceOrErr(text, true, true)
}

// Expander expands the paths and URLs of one config, so that its caller checks for an error once.
type Expander struct {
	Phase Phase
	// Deferred is set once a placeholder has been left for later, and Err is the first mistake.
	Deferred bool
	Err      error
}

// Expand is [Phase.Expand] for the text at a place in the config. In place of a deferred text it
// returns what passes for a file name, since a URL with a placeholder in its host cannot be checked yet.
func (e *Expander) Expand(text string, place Place) string {
	if e.Phase.Defers(text) {
		e.Deferred = true
		return "{deferred}"
	}
	expanded, err := e.Phase.Expand(text)
	if err != nil && e.Err == nil {
		e.Err = place.At(err)
	}
	return expanded
}
