package testbot

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Signature signs requests in any way, right or wrong. It writes the signature base by itself, so
// that tests do not check the product's builder against that same builder.
type Signature struct {
	Key   *Key
	Label string
	// Agent is the value of Signature-Agent; empty sends none.
	Agent string
	// Components are names, with any parameters: `@path`, `signature-agent;key="sig1"`.
	Components []string
	// Values overrides what is signed for a component. One with parameters needs an entry.
	Values map[string]string
	// Params are name=value pairs, in order.
	Params []string
}

// NewSignature returns one that is valid for a minute, with a fresh nonce.
func NewSignature(key *Key, agent string) *Signature {
	s := &Signature{Key: key, Label: "sig1", Agent: agent, Components: []string{"@authority"}, Values: map[string]string{}}
	if agent != "" {
		s.Cover("signature-agent")
	}
	return s.Valid(0, time.Minute).Param("keyid", key.Thumbprint).Param("alg", string(key.Algorithm)).
		Param("nonce", rand.Text()).Param("tag", "web-bot-auth")
}

// LongNonce sets a fresh nonce of the length that real signers send.
func (s *Signature) LongNonce() *Signature {
	var nonce [64]byte
	_, _ = rand.Read(nonce[:]) // It never fails.
	return s.Param("nonce", base64.RawURLEncoding.EncodeToString(nonce[:]))
}

// Cover adds components.
func (s *Signature) Cover(components ...string) *Signature {
	s.Components = append(s.Components, components...)
	return s
}

// CoverAs adds a component, and says what its value is.
func (s *Signature) CoverAs(component, value string) *Signature {
	s.Values[component] = value
	if slices.Contains(s.Components, component) {
		return s
	}
	return s.Cover(component)
}

// Valid sets created and expires, relative to now.
func (s *Signature) Valid(from, to time.Duration) *Signature {
	now := time.Now()
	return s.Raw("created", fmt.Sprint(now.Add(from).Unix())).Raw("expires", fmt.Sprint(now.Add(to).Unix()))
}

// Param sets a string parameter.
func (s *Signature) Param(name, value string) *Signature { return s.Raw(name, strconv.Quote(value)) }

// Raw sets a parameter to text as it is.
func (s *Signature) Raw(name, text string) *Signature {
	if i := s.index(name); i >= 0 {
		s.Params[i] = name + "=" + text
	} else {
		s.Params = append(s.Params, name+"="+text)
	}
	return s
}

// Without removes a parameter.
func (s *Signature) Without(name string) *Signature {
	i := s.index(name)
	s.Params = slices.Delete(s.Params, i, i+1)
	return s
}

// Only keeps these parameters, in this order.
func (s *Signature) Only(names ...string) *Signature {
	var params []string
	for _, name := range names {
		params = append(params, s.Params[s.index(name)])
	}
	s.Params = params
	return s
}

func (s *Signature) index(name string) int {
	return slices.IndexFunc(s.Params, func(p string) bool { return strings.HasPrefix(p, name+"=") })
}

// Apply adds the signature to r, on header lines of its own, and returns r.
func (s *Signature) Apply(r *http.Request) *http.Request {
	if s.Agent != "" {
		r.Header.Add("Signature-Agent", s.Agent)
	}
	var base strings.Builder
	var identifiers []string
	for _, component := range s.Components {
		name, _, _ := strings.Cut(component, ";")
		identifier := `"` + name + `"` + component[len(name):]
		identifiers = append(identifiers, identifier)
		value, ok := s.Values[component]
		if !ok {
			value = valueOf(r, name)
		}
		fmt.Fprintf(&base, "%s: %s\n", identifier, value)
	}
	params := strings.Join(append([]string{"(" + strings.Join(identifiers, " ") + ")"}, s.Params...), ";")
	base.WriteString(`"@signature-params": ` + params)

	signature := Must(s.Key.Algorithm.Sign(s.Key.Private, []byte(base.String())))
	r.Header.Add("Signature-Input", s.Label+"="+params)
	r.Header.Add("Signature", s.Label+"=:"+base64.StdEncoding.EncodeToString(signature)+":")
	return r
}

func valueOf(r *http.Request, name string) string {
	host := cmp.Or(r.Host, r.URL.Host)
	switch name {
	case "@authority", "host":
		return host
	case "@method":
		return r.Method
	case "@scheme":
		return r.URL.Scheme
	case "@path":
		return cmp.Or(r.URL.EscapedPath(), "/")
	case "@query":
		return "?" + r.URL.RawQuery
	case "@request-target":
		return r.URL.RequestURI()
	case "@target-uri":
		return r.URL.Scheme + "://" + host + r.URL.RequestURI()
	}
	return strings.Join(r.Header.Values(name), ", ")
}
