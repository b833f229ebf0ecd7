// Package signer signs a bot's HTTP requests with Web Bot Auth. It does not import Caddy.
//
// Most programs need only this:
//
//	key, err := signer.LoadKey("bot.pem")
//	s, err := signer.New(signer.Config{Key: key, Agent: "https://bot.example"})
//	client := &http.Client{Transport: s.Transport(nil)}
//
// [Directory] publishes the bot's keys.
package signer

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// Profile is a dialect of Web Bot Auth.
type Profile string

const (
	// Cloudflare is all that Cloudflare accepts: an Ed25519 key, Signature-Agent as a quoted string
	// that is covered whole, and no component with parameters.
	Cloudflare Profile = "cloudflare"
	// IETF follows draft-ietf-webbotauth-httpsig-protocol-01.
	IETF Profile = "ietf"
)

// DefaultLifetime is how long a signature is valid unless [Config] says otherwise.
const DefaultLifetime = time.Minute

const label = "sig1"

// Config describes a bot. Only Key is required.
type Config struct {
	// Key is an Ed25519 key. The IETF profile also takes P-256, P-384 and RSA, which signs with PSS.
	Key crypto.Signer
	// Agent is the https URL of the bot's key set, or the origin whose well-known directory holds
	// it. Without one, only sites that have pinned the key can verify.
	Agent string
	// Profile defaults to [Cloudflare].
	Profile Profile
	// Components are covered besides @authority and the agent: "@method", "@path", a header's name.
	// "content-digest" makes the signer add that header to each request that has a body. Any other
	// must be set by the caller: what net/http adds by itself comes too late to be signed.
	Components []string
	// Lifetime defaults to [DefaultLifetime].
	Lifetime time.Duration
	// Now defaults to [time.Now].
	Now func() time.Time
}

// Signer signs requests. It is safe for concurrent use.
type Signer struct {
	config     Config
	key        *keys.Key
	agentField string
	components []httpsig.Component
}

// LoadKey reads a private key from a PEM or JWK file.
func LoadKey(path string) (crypto.Signer, error) {
	pair, err := keys.ReadPrivate(path)
	return pair.Private, err
}

// New checks that the config fits its profile.
func New(config Config) (*Signer, error) {
	config.Profile = cmp.Or(config.Profile, Cloudflare)
	config.Lifetime = cmp.Or(config.Lifetime, DefaultLifetime)
	if config.Now == nil {
		config.Now = time.Now
	}
	switch {
	case config.Key == nil:
		return nil, errors.New("a key is required")
	case config.Profile != Cloudflare && config.Profile != IETF:
		return nil, fmt.Errorf("profile %q is neither cloudflare nor ietf", config.Profile)
	case config.Lifetime < time.Second:
		return nil, errors.New("the lifetime must be at least one second")
	}
	key, err := keys.New(config.Key.Public())
	if err != nil {
		return nil, err
	}
	if config.Profile == Cloudflare && key.Algorithms[0] != httpsig.Ed25519 {
		return nil, errors.New("the cloudflare profile needs an Ed25519 key; use the ietf profile for this one")
	}
	s := &Signer{config: config, key: key, components: []httpsig.Component{httpsig.MustComponent("@authority")}}
	if err := errors.Join(s.setAgent(), s.addComponents()); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Signer) setAgent() error {
	if s.config.Agent == "" {
		return nil
	}
	agent, err := agents.Parse(s.config.Agent)
	if err != nil {
		return fmt.Errorf("agent %q: %w", s.config.Agent, err)
	}
	// A normalised URL holds nothing that Go and structured fields quote differently.
	if s.config.Profile == IETF {
		s.agentField = label + "=" + strconv.Quote(agent.String())
		s.components = append(s.components, httpsig.MustComponent(`signature-agent;key="`+label+`"`))
		return nil
	}
	s.agentField = strconv.Quote(agent.Short())
	s.components = append(s.components, httpsig.MustComponent("signature-agent"))
	return nil
}

// unsignable are the fields of a single hop, and those that hold the signature.
var unsignable = []string{"connection", "keep-alive", "proxy-connection", "transfer-encoding", "signature", "signature-input"}

func (s *Signer) addComponents() error {
	for _, text := range s.config.Components {
		c, err := httpsig.ParseComponent(text)
		switch {
		case err != nil:
			return err
		case s.config.Profile == Cloudflare && !c.Plain():
			return fmt.Errorf("the cloudflare profile cannot cover %s; use the ietf profile", c)
		case slices.Contains(unsignable, c.Name):
			return fmt.Errorf("component %s cannot be covered: it changes after signing", c)
		case !slices.ContainsFunc(s.components, c.Equal):
			s.components = append(s.components, c)
		}
	}
	if len(s.components) > httpsig.MaxComponents {
		return fmt.Errorf("verifiers take at most %d components", httpsig.MaxComponents)
	}
	return nil
}

// KeyID returns the key's RFC 7638 thumbprint, which signatures carry as keyid.
func (s *Signer) KeyID() string { return s.key.Thumbprint }

// CoversBody reports whether requests with a body get a Content-Digest.
func (s *Signer) CoversBody() bool {
	return slices.ContainsFunc(s.components, httpsig.Component.IsDigest)
}

// Sign sets the signature headers of an outgoing request, with a fresh nonce, in place of any that
// it has. It percent-encodes any space or non-ASCII character in the path and query, so that they can
// be covered. Covered parts of the request must not change afterwards.
func (s *Signer) Sign(r *http.Request) error {
	message, err := outgoing(r)
	if err != nil {
		return err
	}
	components, err := s.prepare(r)
	if err != nil {
		return err
	}
	delete(r.Header, "Signature-Agent")
	if s.agentField != "" {
		r.Header["Signature-Agent"] = []string{s.agentField}
	}

	var nonce [64]byte // the size that Cloudflare's verifier library insists on
	rand.Read(nonce[:])
	now := s.config.Now()
	signature, err := httpsig.New(label, components, httpsig.Params{
		Created: now.Unix(), Expires: now.Add(s.config.Lifetime).Unix(), KeyID: s.key.Thumbprint,
		Alg: s.key.Algorithms[0], Nonce: base64.StdEncoding.EncodeToString(nonce[:]), Tag: agents.Tag,
	})
	if err != nil {
		return err
	}
	input, value, err := signature.Sign(s.config.Key, s.key.Algorithms[0], &message)
	if err != nil {
		return err
	}
	r.Header["Signature-Input"], r.Header["Signature"] = []string{input}, []string{value}
	return nil
}
