package signature

import (
	"context"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const botID = "https://bot.example" + agents.WellKnownPath

// fixture is a checker that lists one agent, "bot", and a valid signature and request to spoil.
type fixture struct {
	*Checker
	denied  map[string]bool
	key     *testbot.Key
	bot     *Signer
	s       *testbot.Signature
	r       *http.Request
	lookups int
	pins    uint64
}

func newFixture() *fixture {
	f := &fixture{denied: map[string]bool{}, key: testbot.NewKey(), r: newRequest(""), Checker: &Checker{
		MaxLifetime: 24 * time.Hour, ClockSkew: time.Minute, Nonce: NonceGrace, Nonces: replay.NewMemory(1000), MaxBody: 1 << 20, Bodies: &digest.Budget{},
	}}
	f.Listed, f.Pinned = map[string]*Signer{}, NewPinned(func() uint64 { return f.pins })
	f.Denies = func(name, agent, thumbprint string) bool {
		return f.denied[name] || f.denied[agent] || f.denied[thumbprint]
	}
	f.bot = f.list("bot", "https://bot.example", f.key.JWK())
	f.s = f.signature()
	return f
}

// described is a request, and the site that receives it.
type described struct {
	Request
	History History
	Message httpsig.Message
	Site    reason.Failure
}

func (d *described) Receive(_ *http.Request, message *httpsig.Message) reason.Failure {
	*message = d.Message
	return d.Site
}

func (*described) Client(*http.Request) address.Client { return address.Client{} }

func (f *fixture) firstResult(r *described) Result {
	checker := *f.Checker
	checker.Site = r
	var results []Result
	checker.Check(&r.Request, &r.History, func(result *Result) { results = append(results, *result) })
	return append(results, Result{})[0]
}

// check returns the result for a request that has at most one signature.
func (f *fixture) check(r *described) (Result, []Report) {
	r.Reports = new([]Report)
	result := f.firstResult(r)
	return result, *r.Reports
}

func (f *fixture) signature() *testbot.Signature {
	return testbot.NewSignature(f.key, `"https://bot.example"`)
}

func newRequest(body string) *http.Request {
	return httptest.NewRequestWithContext(context.Background(), http.MethodPost, "https://site.example/page?q=1", strings.NewReader(body))
}

func (f *fixture) source(set string) KeySource {
	parsed := testbot.Must(keys.ParseSet([]byte(set)))
	return func(_ context.Context, q keyset.Query) (*keys.Key, error) {
		f.lookups++
		if key := parsed.Find(q.KeyID, q.Except...); key != nil {
			return key, nil
		}
		return nil, keyset.ErrUnknownKey
	}
}

func (f *fixture) list(name, url, set string) *Signer {
	agent := &Signer{Name: name, URL: testbot.Must(agents.Parse(url)), Keys: f.source(set), Share: replay.Share{Class: replay.Named, Name: name}}
	f.Listed[agent.URL.ID] = agent
	return agent
}

func (f *fixture) pin(name, jwk string) {
	set := testbot.Must(keys.ParseSet([]byte(jwk)))
	f.Pinned.Add(&Signer{Name: name}, func() []*keys.Key { return set.Keys })
	f.pins++
}

// discover makes every unlisted URL publish key.
func (f *fixture) discover(key *testbot.Key) {
	f.Unlisted = func(_ context.Context, url agents.URL) (*Signer, error) {
		return &Signer{URL: url, Keys: f.source(key.JWK()), Share: replay.Share{Class: replay.Discovered}}, nil
	}
}

func describe(r *http.Request) *described {
	message := httpsig.Received(r, r.URL.Scheme)
	message.Target = r.URL.RequestURI()
	return &described{Request: Request{HTTP: r, Now: time.Now()}, Message: message}
}

func outcome(r Result) string {
	switch {
	case r.Failed():
		return string(r.Reason)
	case r.Signer != nil:
		return "verified"
	}
	return "unsigned"
}

func (f *fixture) expect(t *testing.T, want string, r *http.Request) Result {
	t.Helper()
	v := f.firstResult(describe(r))
	if outcome(v) != want || (v.Failed() && (v.Signer != nil || v.Key != nil || v.Detail == "")) {
		t.Errorf("got %+v, want %s\nfor %.500q", v, want, r.Header)
	}
	return v
}

func (f *fixture) member(field, key, value string) {
	f.s.Agent, f.s.Components = field, []string{"@authority"}
	f.s.CoverAs(`signature-agent;key="`+key+`"`, value)
}

func (f *fixture) body(body, field string) {
	f.r = newRequest(body)
	f.r.Header.Set("Content-Digest", field)
}

func digestOf(algorithm, body string) string {
	sum256, sum512 := sha256.Sum256([]byte(body)), sha512.Sum512([]byte(body))
	sum := map[string][]byte{"sha-256": sum256[:], "sha-512": sum512[:], "md5": sum256[:16]}[algorithm]
	return algorithm + "=:" + base64.StdEncoding.EncodeToString(sum) + ":"
}

func (f *fixture) require(components ...string) {
	for _, c := range components {
		f.Required = append(f.Required, httpsig.MustComponent(c))
	}
}

func (f *fixture) coverHeaders(n int) {
	for i := range n {
		f.r.Header.Set(fmt.Sprint("h", i), "v")
		f.s.Cover(fmt.Sprint("h", i))
	}
}

func (f *fixture) failLookups(err error) {
	f.bot.Keys = func(context.Context, keyset.Query) (*keys.Key, error) { return nil, err }
}

func TestRules(t *testing.T) {
	const bot, quotedBot = "https://bot.example", `"https://bot.example"`
	soon := func(name string, d time.Duration) string {
		return fmt.Sprintf(`"%s":%d`, name, time.Now().Add(d).Unix())
	}
	for _, test := range []struct {
		name, want string
		change     func(*fixture)
	}{
		{"as it is", "verified", func(*fixture) {}},
		{"another tag", "unsigned", func(f *fixture) { f.s.Param("tag", "other") }},
		{"no tag", "unsigned", func(f *fixture) { f.s.Without("tag") }},
		{"another tag's junk", "unsigned", func(f *fixture) {
			f.s.Param("tag", "other")
			f.r.Header.Set("Signature-Input", `a=1;tag="other"`)
		}},
		{"junk before a signature", "verified", func(f *fixture) { f.r.Header.Set("Signature-Input", "a, b, c, d") }},
		{"any label", "verified", func(f *fixture) { f.s.Label = "*x.y-1" }},
		{"unknown parameter", "verified", func(f *fixture) { f.s.Raw("x", "1.5") }},
		{"base64 nonce", "verified", func(f *fixture) { f.s.Param("nonce", "a+b/c==") }},

		{"no created", "missing_parameter", func(f *fixture) { f.s.Without("created") }},
		{"no expires", "missing_parameter", func(f *fixture) { f.s.Without("expires") }},
		{"no keyid", "missing_parameter", func(f *fixture) { f.s.Without("keyid") }},
		{"created as text", "malformed", func(f *fixture) { f.s.Param("created", "1") }},
		{"nonce as a number", "malformed", func(f *fixture) { f.s.Raw("nonce", "1") }},

		{"no components", "missing_component", func(f *fixture) { f.s.Components = nil }},
		{"host but no authority", "missing_component", func(f *fixture) { f.s.Components[0] = "host" }},
		{"target-uri for authority", "verified", func(f *fixture) { f.s.Components[0] = "@target-uri" }},
		{"covered header is gone", "missing_component", func(f *fixture) { f.s.Cover("accept") }},
		{"covered header of an unlisted agent is gone", "unknown_agent", func(f *fixture) { f.s.Cover("accept"); clear(f.Listed) }},
		{"covered header of a pinned kid is gone", "missing_component", func(f *fixture) {
			clear(f.Listed)
			f.pin("pinned", f.key.JWK(`"kid":"k"`))
			f.s.Cover("accept").Param("keyid", "k")
		}},
		{"trailer", "unsupported", func(f *fixture) { f.s.CoverAs("expires;tr", "x") }},
		{"component twice", "malformed", func(f *fixture) { f.s.Cover("@authority") }},
		{"64 components", "verified", func(f *fixture) { f.coverHeaders(62) }},
		{"65 components", "malformed", func(f *fixture) { f.coverHeaders(63) }},
		{"fields just below 8 KiB", "verified", func(f *fixture) { f.s.Param("nonce", strings.Repeat("n", 7900)) }},
		{"fields above 8 KiB", "malformed", func(f *fixture) { f.s.Param("nonce", strings.Repeat("n", 8000)) }},
		{"required component missing", "missing_component", func(f *fixture) { f.require("@method") }},
		{"required component covered", "verified", func(f *fixture) { f.require("@path"); f.s.Cover("@target-uri") }},

		{"expired", "expired", func(f *fixture) { f.s.Valid(-time.Hour, -61*time.Second) }},
		{"expired exactly the skew ago", "expired", func(f *fixture) { f.s.Valid(-time.Hour, -60*time.Second) }},
		{"expired within the skew", "verified", func(f *fixture) { f.s.Valid(-time.Hour, -59*time.Second) }},
		{"expired without a nonce", "expired", func(f *fixture) { f.s.Without("nonce").Valid(-time.Hour, -61*time.Second) }},
		{"from the future", "not_yet_valid", func(f *fixture) { f.s.Valid(61*time.Second, time.Hour) }},
		{"from the future within the skew", "verified", func(f *fixture) { f.s.Valid(60*time.Second, time.Hour) }},
		{"ends before it starts", "malformed", func(f *fixture) { f.s.Valid(time.Second, 0) }},
		{"24 hours", "verified", func(f *fixture) { f.s.Valid(0, 24*time.Hour) }},
		{"a second more", "lifetime_too_long", func(f *fixture) { f.s.Valid(0, 24*time.Hour+time.Second) }},
		{"the longest integers", "lifetime_too_long", func(f *fixture) { f.s.Raw("created", "-999999999999999").Raw("expires", "999999999999999") }},
		{"the agent's own limit", "lifetime_too_long", func(f *fixture) { f.bot.MaxLifetime = time.Second }},

		{"agent not covered", "missing_component", func(f *fixture) { f.s.Components = f.s.Components[:1] }},
		{"no agent", "unknown_key", func(f *fixture) { f.s = testbot.NewSignature(f.key, "") }},
		{"unlisted agent", "unknown_agent", func(f *fixture) { f.s.Agent = `"https://other.example"` }},
		{"agent respelled", "verified", func(f *fixture) { f.s.Agent = `"HTTPS://Bot.Example:443/?x"` }},
		{"http agent", "malformed", func(f *fixture) { f.s.Agent = `"http://bot.example"` }},
		{"agent does not parse", "malformed", func(f *fixture) { f.s.Agent = `"https://bot.example` }},
		{"member of the label", "verified", func(f *fixture) { f.member(`x="https://other.example", sig1=`+quotedBot, "sig1", quotedBot) }},
		{"only covered member", "verified", func(f *fixture) { f.member(`sig1="https://other.example", x=`+quotedBot, "x", quotedBot) }},
		{"uncovered member of the label", "unknown_agent", func(f *fixture) {
			f.member(`sig1=`+quotedBot+`, x="https://other.example"`, "x", `"https://other.example"`)
		}},
		{"whole dictionary with the label", "verified", func(f *fixture) { f.s.Agent = `x="https://other.example", sig1=` + quotedBot }},
		{"whole dictionary without the label", "missing_component", func(f *fixture) { f.s.Agent = `x=` + quotedBot + `, y=` + quotedBot }},
		{"type=jwks_uri", "verified", func(f *fixture) { f.s.Agent = "sig1=" + quotedBot + ";type=jwks_uri" }},
		{"type=cimd", "unsupported", func(f *fixture) { f.s.Agent = "sig1=" + quotedBot + ";type=cimd" }},
		{"other parameter", "unsupported", func(f *fixture) { f.s.Agent = "sig1=" + quotedBot + ";x=directory" }},
		{"member without quotes", "malformed", func(f *fixture) { f.s.Agent = "sig1=" + bot }},
		{"second key with one kid", "verified", func(f *fixture) {
			f.list("bot", bot, testbot.Set(testbot.NewKey().JWK(`"kid":"k"`), f.key.JWK(`"kid":"k"`)))
			f.s.Param("keyid", "k")
		}},
		{"discovered", "verified", func(f *fixture) { f.discover(f.key); f.s.Agent = `"https://other.example"` }},
		{"registry not loaded", "directory_unavailable", func(f *fixture) {
			f.Unlisted = func(context.Context, agents.URL) (*Signer, error) { return nil, keyset.ErrUnavailable }
			f.s.Agent = `"https://other.example"`
		}},

		{"another agent's key", "unknown_key", func(f *fixture) {
			other := testbot.NewKey()
			f.list("other", "https://other.example", other.JWK())
			f.s = testbot.NewSignature(other, quotedBot)
		}},
		{"directory down", "directory_unavailable", func(f *fixture) { f.failLookups(errors.New("10.0.0.1")) }},
		{"fetch refused", "busy", func(f *fixture) { f.failLookups(keyset.ErrBusy) }},
		{"forged", "bad_signature", func(f *fixture) { f.s.Key = testbot.NewKey() }},
		{"other alg", "algorithm_mismatch", func(f *fixture) { f.s.Param("alg", "ecdsa-p256-sha256") }},
		{"HMAC", "algorithm_mismatch", func(f *fixture) { f.s.Param("alg", "hmac-sha256") }},
		{"key past exp", "key_expired", func(f *fixture) { f.list("bot", bot, f.key.JWK(soon("exp", 0))) }},
		{"key before nbf", "key_expired", func(f *fixture) { f.list("bot", bot, f.key.JWK(soon("nbf", time.Hour))) }},
		{"denied agent", "denied", func(f *fixture) { f.denied[botID] = true }},
		{"denied key", "denied", func(f *fixture) { f.denied[f.key.Thumbprint] = true }},
		{"denied key by its kid", "denied", func(f *fixture) {
			f.denied[f.key.Thumbprint] = true
			f.list("bot", bot, f.key.JWK(`"kid":"k"`))
			f.s.Param("keyid", "k")
		}},
		{"test key", "test_key", func(f *fixture) {
			f.bot.Keys = func(context.Context, keyset.Query) (*keys.Key, error) {
				return &keys.Key{Thumbprint: "poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U"}, nil
			}
		}},

		{"nonce required", "missing_parameter", func(f *fixture) { f.Nonce = NonceRequired; f.s.Without("nonce") }},
		{"nonce required of the agent", "missing_parameter", func(f *fixture) { f.bot.Nonce = NonceRequired; f.s.Without("nonce") }},
		{"store full", "replay_store_unavailable", func(f *fixture) { f.Nonces = replay.NewMemory(0) }},
		{"discovered agents have a small share", "replay_store_unavailable", func(f *fixture) {
			f.Nonces, f.s.Agent = replay.NewMemory(9), `"https://other.example"`
			f.discover(f.key)
		}},

		{"sha-256", "verified", func(f *fixture) { f.body("x", digestOf("sha-256", "x")); f.s.Cover("content-digest") }},
		{"sha-512 and md5", "verified", func(f *fixture) {
			f.body("x", digestOf("md5", "y")+", "+digestOf("sha-512", "x"))
			f.s.Cover("content-digest")
		}},
		{"one digest of two is wrong", "bad_digest", func(f *fixture) {
			f.body("x", digestOf("sha-256", "x")+", "+digestOf("sha-512", "y"))
			f.s.Cover("content-digest")
		}},
		{"only md5", "unsupported", func(f *fixture) { f.body("x", digestOf("md5", "x")); f.s.Cover("content-digest") }},
		{"only md5 is covered", "unsupported", func(f *fixture) {
			f.body("x", "md5=:AA==:, "+digestOf("sha-256", "x"))
			f.s.CoverAs(`content-digest;key="md5"`, ":AA==:")
		}},
		{"digest is not bytes", "malformed", func(f *fixture) { f.body("x", "sha-256=x"); f.s.Cover("content-digest") }},
		{"uncovered digest", "verified", func(f *fixture) { f.body("x", digestOf("sha-256", "y")) }},
		{"body too large", "body_too_large", func(f *fixture) {
			f.MaxBody = 1
			f.body("xx", digestOf("sha-256", "xx"))
			f.s.Cover("content-digest")
		}},
		{"digest of a body that is not seen", "unsupported", func(f *fixture) {
			f.BodyUnseen = true
			f.body("", digestOf("sha-256", ""))
			f.s.Cover("content-digest")
		}},
		{"digest required of a body that is not seen", "missing_component", func(f *fixture) { f.BodyUnseen = true; f.require("content-digest") }},
		{"digest required without a body", "verified", func(f *fixture) { f.require("content-digest") }},
		{"digest required of a body", "missing_component", func(f *fixture) { f.require("content-digest"); f.r = newRequest("x") }},
		{"digest required of a chunked body", "missing_component", func(f *fixture) {
			f.require("content-digest")
			f.r = newRequest("x")
			f.r.ContentLength = -1
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture()
				test.change(f)
				if v := f.expect(t, test.want, f.s.Apply(f.r)); strings.Contains(v.Detail, "10.0.0.1") {
					t.Errorf("the detail tells of our network: %s", v.Detail)
				}
			})
		})
	}
}

func TestSiteFailureStopsEverySignature(t *testing.T) {
	f := newFixture()
	r := describe(f.s.Apply(f.r))
	r.Site = reason.UnknownAuthority.Because("detail")
	if v, _ := f.check(r); v.Reason != reason.UnknownAuthority || !v.Reason.Inconclusive() || f.lookups != 0 {
		t.Errorf("got %+v after %d lookups", v, f.lookups)
	}
}

func TestMalformedFields(t *testing.T) {
	f := newFixture()
	for _, test := range [][2]string{
		{"Signature-Input", "("}, {"Signature-Input", "sig1"}, {"Signature-Input", `sig1=("@authority";tag="web-bot-auth"`},
		{"Signature", ""}, {"Signature", "sig1=:!:"}, {"Signature", `sig1="text"`}, {"Signature", "sig1=()"}, {"Signature", "other=:AA==:"},
	} {
		r := f.signature().Apply(newRequest(""))
		r.Header.Set(test[0], test[1])
		f.expect(t, "malformed", r)
	}
	r := newRequest("")
	r.Header.Set("Signature", `keyId="another scheme"`)
	f.expect(t, "unsigned", r)
}

func TestAlgorithms(t *testing.T) {
	for _, algorithm := range []httpsig.Algorithm{httpsig.Ed25519, httpsig.ECDSAP256, httpsig.ECDSAP384, httpsig.RSAPSS, httpsig.RSAPKCS1} {
		f := newFixture()
		f.key = testbot.NewKeyFor(algorithm)
		f.list("bot", botID, f.key.JWK())
		f.expect(t, "verified", f.signature().Apply(newRequest("")))
		f.expect(t, "bad_signature", f.signature().CoverAs("@path", "/other").Apply(newRequest("")))
		noAlg := f.signature().Without("alg").Without("nonce").Apply(newRequest(""))
		f.expect(t, "verified", noAlg)

		if algorithm == httpsig.RSAPKCS1 {
			f.expect(t, "bad_signature", f.signature().Param("alg", string(httpsig.RSAPSS)).Apply(newRequest("")))
			f.list("bot", botID, f.key.JWK(`"alg":"PS512"`))
			f.expect(t, "algorithm_mismatch", f.signature().Apply(newRequest("")))
			f.expect(t, "bad_signature", noAlg)
		}
	}
}

func TestPinnedKeys(t *testing.T) {
	f, first, second := newFixture(), testbot.NewKey(), testbot.NewKey()
	f.pin("first", first.JWK(`"kid":"k"`))
	f.pin("second", second.JWK(`"kid":"k"`))
	for _, agent := range []string{"", `"https://bot.example"`, `"https://other.example"`, `"not a URL"`} {
		for _, keyID := range []string{second.Thumbprint, "k"} {
			v := f.expect(t, "verified", testbot.NewSignature(second, agent).Param("keyid", keyID).Apply(newRequest("")))
			if v.Name != "second" || v.Key.Thumbprint != second.Thumbprint || v.Signer.URL.ID != "" || f.lookups != 0 {
				t.Errorf("got %+v after %d lookups", v, f.lookups)
			}
		}
	}
	f.expect(t, "bad_signature", testbot.NewSignature(f.key, "").Param("keyid", "k").Apply(newRequest("")))

	// A pinned key's kid does not hide an agent's key with the same kid.
	f.list("bot", botID, f.key.JWK(`"kid":"k"`))
	if v := f.expect(t, "verified", f.signature().Param("keyid", "k").Apply(newRequest(""))); v.Name != "bot" {
		t.Errorf("got %+v", v)
	}
}

func TestReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.key = testbot.NewKeyFor(httpsig.ECDSAP256)
		f.bot = f.list("bot", botID, f.key.JWK())
		nonce := func() *testbot.Signature { return f.signature().Param("nonce", "n") }

		// Nothing that fails burns the nonce.
		f.expect(t, "bad_signature", nonce().CoverAs("@path", "/x").Apply(newRequest("")))
		f.body("x", digestOf("sha-256", "y"))
		f.expect(t, "bad_digest", nonce().Cover("content-digest").Apply(f.r))

		r := nonce().Apply(newRequest(""))
		request := describe(r)
		first, _ := f.check(request)
		if again, _ := f.check(request); outcome(first) != "verified" || outcome(again) != "verified" {
			t.Errorf("one request, verified twice: %+v, %+v", first, again)
		}
		f.expect(t, "replayed", nonce().Apply(newRequest("")))

		value := testbot.Must(base64.StdEncoding.DecodeString(strings.Trim(r.Header.Get("Signature")[len("sig1="):], ":")))
		order, s := f.key.Private.(*ecdsa.PrivateKey).Params().N, new(big.Int).SetBytes(value[32:])
		s.Sub(order, s).FillBytes(value[32:])
		respelled := []byte(base64.StdEncoding.EncodeToString(value))
		respelled[len(respelled)-3]++ // its low bits are padding
		r.Header.Set("Signature", "sig1=:"+string(respelled)+":")
		f.expect(t, "replayed", r)

		// A nonce belongs to its key, under whichever URL that is published.
		otherKey := testbot.NewKey()
		f.list("other", "https://other.example", testbot.Set(f.key.JWK(), otherKey.JWK()))
		f.expect(t, "verified", testbot.NewSignature(otherKey, `"https://other.example"`).Param("nonce", "n").Apply(newRequest("")))
		f.expect(t, "replayed", testbot.NewSignature(f.key, `"https://other.example"`).Param("nonce", "n").Apply(newRequest("")))

		time.Sleep(2*time.Minute - time.Millisecond)
		f.expect(t, "replayed", r)
		f.bot.Nonce = NonceIgnore
		f.expect(t, "verified", r)
		time.Sleep(time.Millisecond)
		f.expect(t, "expired", r)
	})
}

// A replay must not outlast the record of its nonce by sending its body slowly.
func TestSlowReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.body("x", digestOf("sha-256", "x"))
		f.expect(t, "verified", f.s.Cover("content-digest").Apply(f.r))

		time.Sleep(2*time.Minute - time.Second)
		reader, writer := io.Pipe()
		f.r.Body = reader
		time.AfterFunc(20*time.Second, func() {
			_, _ = io.WriteString(writer, "x")
			writer.Close()
		})
		f.expect(t, "replayed", f.r)

		f.Nonces = neverSpent{f.Nonces}
		f.expect(t, "expired", f.r)
	})
}

// neverSpent is a store whose early answer has come too early.
type neverSpent struct{ replay.Store }

func (neverSpent) Spent(context.Context, *replay.Use) bool { return false }

func TestForgedRequestIsNotRead(t *testing.T) {
	f := newFixture()
	f.body("x", digestOf("sha-256", "x"))
	f.s.Key = testbot.NewKey()
	body := f.r.Body
	if f.expect(t, "bad_signature", f.s.Cover("content-digest").Apply(f.r)); f.r.Body != body {
		t.Error("the body was buffered")
	}
}

func TestExplain(t *testing.T) {
	f := newFixture()
	verdict, reports := f.check(describe(f.s.CoverAs("@path", "/x").Apply(f.r)))
	report := reports[0]
	if verdict.Reason != reason.BadSignature || report.Stopped != "the signature matches" || !slices.Contains(report.Passed, "the agent has the key") ||
		!strings.Contains(report.Base, "\n\"@path\": /page\n") || report.Tried.Thumbprint != f.key.Thumbprint {
		t.Errorf("got %+v", report)
	}
}
