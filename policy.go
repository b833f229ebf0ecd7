package webbotauth

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/clientcert"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// policy is a handler's config, checked and ready to use.
type policy struct {
	verifier   *verifier.Verifier
	listed     []listedAgent
	registries []string
	discover   bool
	issuers    []clientcert.Issuer
	authority  hostSet
	require    *selector // nil if nothing is required
	challenge  challenge
	// agentNeedsNonce is set if an agent has its own `nonce required`.
	agentNeedsNonce bool

	// labels are all the names, operators and purposes that a verdict can have.
	labels map[label]bool
}

type label struct{ kind, value string }

// listedAgent is an agent from the config or the catalog, and where its keys are fetched.
type listedAgent struct {
	*verifier.Agent
	keysURL     agents.URL
	fromCatalog bool
}

// place is where an option stands in the config, so that an error can be given its line.
type place struct {
	option string
	index  int    // among the lines of a repeatable option
	sub    string // an option in its block
}

type optionError struct {
	place
	err error
}

func (e *optionError) Error() string { return e.option + ": " + e.err.Error() }
func (e *optionError) Unwrap() error { return e.err }

// at gives err a place, unless it is nil.
func (p place) at(err error) error {
	if err == nil {
		return nil
	}
	return &optionError{p, err}
}

// compile is the one place where a handler's config is checked, from a Caddyfile and from JSON.
func compile(h *Handler, files fileMode) (*policy, error) {
	p := &policy{verifier: verifier.New(), discover: h.Discover, labels: map[label]bool{}}
	if err := p.addTrust(h, files); err != nil {
		return nil, err
	}
	return p, cmp.Or(
		place{option: "deny"}.at(p.setDenied(h.Deny)),
		place{option: "require"}.at(p.setRequire(h.Require)),
		place{option: "authority"}.at(p.setAuthority(h.Authority)),
		place{option: "require_components"}.at(p.setComponents(h.RequireComponents)),
		place{option: "max_lifetime"}.at(setLifetime(&p.verifier.MaxLifetime, h.MaxLifetime)),
		place{option: "clock_skew"}.at(p.setClockSkew(h.ClockSkew)),
		place{option: "nonce"}.at(setNonce(&p.verifier.Nonce, h.Nonce)),
		place{option: "max_body"}.at(p.setMaxBody(h.MaxBody)),
	)
}

func (p *policy) setAuthority(hosts []string) (err error) {
	p.authority, err = parseAuthority(hosts)
	return err
}

func (p *policy) setComponents(texts []string) (err error) {
	for _, text := range texts {
		c, err := httpsig.ParseComponent(text)
		if err != nil {
			return err
		}
		p.verifier.Required = append(p.verifier.Required, c)
	}
	p.challenge = newChallenge(p.verifier.Required)
	return nil
}

func setLifetime(into *time.Duration, value caddy.Duration) error {
	if value != 0 && time.Duration(value) < time.Second {
		return errors.New("the lifetime must be at least 1s")
	}
	*into = cmp.Or(time.Duration(value), *into)
	return nil
}

func (p *policy) setClockSkew(value *caddy.Duration) error {
	if value != nil {
		p.verifier.ClockSkew = time.Duration(*value)
	}
	if p.verifier.ClockSkew < 0 {
		return errors.New("must not be negative")
	}
	return nil
}

func setNonce(into *verifier.NonceMode, value string) error {
	mode := verifier.NonceMode(value)
	if !slices.Contains([]verifier.NonceMode{"", verifier.NonceOnce, verifier.NonceRequired, verifier.NonceIgnore}, mode) {
		return fmt.Errorf("%q is not once, required or ignore", value)
	}
	*into = cmp.Or(mode, *into)
	return nil
}

func (p *policy) setMaxBody(size int64) error {
	if size < 0 || size >= digest.MaxShare {
		return fmt.Errorf("must be below %d MiB, which is all the memory that one agent's bodies may take", digest.MaxShare>>20)
	}
	p.verifier.MaxBody = cmp.Or(size, p.verifier.MaxBody)
	return nil
}

// word is safe in a placeholder, a header, a metric label and a terminal.
var word = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// addLabel records a name, operator or purpose. Only a name must be unique and present.
func (p *policy) addLabel(kind, value string) error {
	switch {
	case value == "" && kind != "name":
		return nil
	case !word.MatchString(value):
		return fmt.Errorf(`%s %q must be 1 to 64 letters, digits, ".", "_" or "-", starting with a letter or digit`, kind, value)
	case kind == "name" && p.hasName(value):
		return fmt.Errorf("the name %q is used twice", value)
	}
	p.labels[label{kind, value}] = true
	return nil
}

func (p *policy) hasName(name string) bool { return p.labels[label{"name", name}] }
