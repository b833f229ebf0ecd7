package main

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// The valid signatures after which internal/edtable gives a key a table.
const compactTableThreshold, wideTableThreshold = 64, 1024

// A scenario is one case. The zero value is fresh Ed25519 signatures with nonces, from one agent
// in steady use, over HTTP/1.1 to one core.
type scenario struct {
	name, title string

	// sign replaces [testbot.Signature.Apply], to change a valid signature or its request.
	sign func(*testbot.Signature, *http.Request)
	// outcome is the plugin's reason or status, if that is not "verified".
	outcome string
	// visitors, if there are any, send the requests in turn, to a site that has every feature on.
	visitors []visitor

	requests    int // in a round
	connections int
	cores       int
	agents      int // each has one key
	algorithm   httpsig.Algorithm
	bodyBytes   int

	reused   bool // a round repeats one request
	cold     bool // there are so many agents that no key earns a table
	http2    bool
	subroute bool // the handlers are in a subroute, as those of a site in a Caddyfile are
	redis    bool
	nginx    bool // nginx takes the requests, and Caddy is its forward-auth service
}

var scenarios = []scenario{
	{name: "fresh", title: "Fresh Ed25519 signature with a nonce"},
	{name: "reused", title: "Reused signature without a nonce", sign: omitNonce, reused: true},
	{name: "forged", title: "Forged signature for a known key", sign: forge, outcome: string(reason.BadSignature)},
	{name: "expired", title: "Expired", sign: backdate, outcome: string(reason.Expired)},
	{name: "malformed", title: "Malformed", sign: truncate, outcome: string(reason.Malformed)},
	{name: "unlisted", title: "Unlisted agent", sign: signAsStranger, outcome: string(reason.UnknownAgent)},
	{name: "unsigned", title: "Unsigned", sign: func(*testbot.Signature, *http.Request) {}, outcome: string(verifier.Unsigned)},
	{name: "cold", title: "Cold key", cold: true},
	{name: "http2", title: "HTTP/2 over TLS", http2: true},
	{name: "subroute", title: "HTTP/2 over TLS, in a subroute", http2: true, subroute: true},
	{name: "cores", title: "Two cores", cores: 2},
	{name: "keys", title: "1,000 active keys", agents: 1000},
	{name: "p256", title: "ECDSA P-256", algorithm: httpsig.ECDSAP256, requests: 4000},
	{name: "p384", title: "ECDSA P-384", algorithm: httpsig.ECDSAP384, requests: 600},
	{name: "rsa-pss", title: "RSA-PSS, 2048 bits", algorithm: httpsig.RSAPSS, requests: 1500},
	{name: "rsa-pkcs1", title: "RSA PKCS #1 v1.5, 2048 bits", algorithm: httpsig.RSAPKCS1, requests: 1500},
	{name: "components", title: "64 components", sign: cover64, requests: 2500},
	{name: "digest", title: "10 MiB body with a digest", bodyBytes: 10 << 20, requests: 24, connections: 4},
	{name: "redis", title: "Redis replay store", redis: true},
	{name: "mix", title: "Mixed traffic, with everything on", visitors: mix(), requests: 20_000},
	{name: "nginx", title: "A browser, through nginx", visitors: []visitor{browser}, nginx: true, requests: 20_000},
}

func scenarioNames() string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

// complete fills in the defaults, and sizes the scenario for a run.
func (s scenario) complete(o options) scenario {
	if s.sign == nil {
		s.sign = signValidly
	}
	s.outcome = cmp.Or(s.outcome, verified)
	s.algorithm = cmp.Or(s.algorithm, httpsig.Ed25519)
	s.cores, s.agents, s.connections = cmp.Or(s.cores, 1), cmp.Or(s.agents, 1), cmp.Or(s.connections, 16)
	s.requests = max(s.connections, int(float64(cmp.Or(s.requests, 6000))*o.scale))
	if s.cold {
		rounds := 1 + o.rounds // one warms up
		if o.profiles != "" {
			rounds += o.rounds
		}
		s.agents = rounds*s.requests/(compactTableThreshold-1) + 1
	}
	return s
}

// priming returns how many valid signatures put the scenario's keys in steady use.
func (s scenario) priming() int {
	if s.cold || s.nginx || s.algorithm != httpsig.Ed25519 {
		return 0
	}
	return max(wideTableThreshold, s.agents*compactTableThreshold)
}

// program is what the scenario needs on PATH, if anything.
func (s scenario) program() string {
	switch {
	case s.redis:
		return redisProgram
	case s.nginx:
		return nginxProgram
	}
	return ""
}

// stranger is a key that no directory publishes.
var stranger = testbot.NewKey()

func signValidly(s *testbot.Signature, r *http.Request) { s.Apply(r) }

func omitNonce(s *testbot.Signature, r *http.Request) { s.Without("nonce").Apply(r) }

func backdate(s *testbot.Signature, r *http.Request) { s.Valid(-2*time.Hour, -time.Hour).Apply(r) }

// forge makes a well-formed signature, which only the whole arithmetic can refute.
func forge(s *testbot.Signature, r *http.Request) {
	s.Key = stranger
	s.Apply(r)
}

// truncate drops the last byte of Signature, so that a parser fails as late as it can.
func truncate(s *testbot.Signature, r *http.Request) {
	s.Apply(r).Header.Set("Signature", strings.TrimSuffix(r.Header.Get("Signature"), ":"))
}

func signAsStranger(s *testbot.Signature, r *http.Request) {
	s.Key, s.Agent = stranger, strings.TrimSuffix(s.Agent, `"`)+`/unlisted"`
	s.Param("keyid", stranger.Thumbprint).Apply(r)
}

func cover64(s *testbot.Signature, r *http.Request) {
	for i := len(s.Components); i < 64; i++ {
		name := fmt.Sprint("x-field-", i)
		r.Header.Set(name, "the value of "+name)
		s.Cover(name)
	}
	s.Apply(r)
}
