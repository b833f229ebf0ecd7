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
