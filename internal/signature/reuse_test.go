package signature

import (
	"crypto/ed25519"
	"crypto/fips140"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func remembered(r *http.Request) bool {
	return reused.Get(r.Header.Get("Signature")) != nil
}

func TestOnlyVerifiedReusableSignaturesAreRemembered(t *testing.T) {
	f := newFixture()
	forged := f.signature().Without("nonce")
	forged.Key = testbot.NewKey()
	for s, want := range map[*testbot.Signature]bool{
		f.signature().Without("nonce"): true, f.signature(): false, forged: false,
		f.signature().Without("nonce").Cover("long"):                                       false,
		f.signature().Without("nonce").Param("x", strings.Repeat("x", maxRememberedBytes)): false,
	} {
		r := newRequest("")
		r.Header.Set("Long", strings.Repeat("x", maxRememberedBytes))
		if f.check(describe(s.Apply(r))); remembered(r) != want {
			t.Errorf("%.200v: remembered is not %v", s.Params, want)
		}
	}
}

func TestOnlyVerifiedRequestsEarnATable(t *testing.T) {
	f, before := newFixture(), TableBytes()
	f.expect(t, "verified", f.s.Apply(f.r))
	forged := f.signature()
	forged.Key = testbot.NewKey()
	forgery := forged.Apply(newRequest(""))
	for range 100 {
		f.expect(t, "replayed", f.r)
		f.expect(t, "bad_signature", forgery)
	}
	if grown := TableBytes() - before; grown > 0 {
		t.Errorf("they earned %d bytes of tables", grown)
	}
}

func TestRememberedAgentFieldIsAsParsed(t *testing.T) {
	for _, text := range []string{`"https://a.example"`, `"https://b.example"`, `x="https://a.example", y=1`, `"`} {
		var want agentField
		err := want.parse(text)
		for range 2 {
			if got := agentFieldOf(text); !reflect.DeepEqual(got.members, want.members) || got.failure.Failed() != (err != nil) {
				t.Errorf("%s: got %+v", text, got)
			}
		}
	}
}

func TestRememberedSignatureStillMeetsEveryRule(t *testing.T) {
	for want, change := range map[string]func(*fixture){
		"verified":          func(*fixture) {},
		"expired":           func(*fixture) { time.Sleep(time.Hour) },
		"unknown_agent":     func(f *fixture) { clear(f.Listed) },
		"unknown_key":       func(f *fixture) { f.list("bot", botID, testbot.Set()) },
		"bad_signature":     func(f *fixture) { f.list("bot", botID, testbot.NewKey().JWK(`"kid":"`+f.key.Thumbprint+`"`)) },
		"denied":            func(f *fixture) { f.denied[f.key.Thumbprint] = true },
		"missing_component": func(f *fixture) { f.require("@path") },
		"malformed":         func(f *fixture) { f.r.Header.Set("Signature-Agent", `"`) },
		"replayed":          func(f *fixture) { f.Nonce = NonceOnce; f.check(describe(f.r)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture()
			f.Nonce = NonceIgnore
			if f.expect(t, "verified", f.s.Apply(f.r)); !remembered(f.r) {
				t.Error("the signature was not remembered")
			}
			change(f)
			f.expect(t, want, f.r)
		})
	}
}

// TestChangingACoveredValueNeverVerifies runs with the tables built and the signature remembered.
func TestChangingACoveredValueNeverVerifies(t *testing.T) {
	random := rand.New(rand.NewPCG(9421, 1))
	// change replaces one character by a digit, which no normalisation undoes.
	change := func(text string) string {
		for {
			i, digit := random.IntN(len(text)), byte('0'+random.IntN(10))
			if text[i] != digit {
				return text[:i] + string(digit) + text[i+1:]
			}
		}
	}
	header := func(name string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, change(r.Header.Get(name))) }
	}
	method := func(r *http.Request) { r.Method = change(r.Method) }
	host := func(r *http.Request) { r.Host = change(r.Host) }
	path := func(r *http.Request) { r.URL.Path = "/" + change(r.URL.Path[1:]) }
	query := func(r *http.Request) { r.URL.RawQuery = change(r.URL.RawQuery) }
	scheme := func(r *http.Request) { r.URL.Scheme = "http" }
	body := func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(change("body"))) }
	signature := func(r *http.Request) { // short of the last character, which has spare bits
		text := r.Header.Get("Signature")
		r.Header.Set("Signature", change(text[:len(text)-4])+text[len(text)-4:])
	}
	type changes = []func(*http.Request)
	components := []struct {
		id, value string
		changes   changes
	}{
		{"@method", "", changes{method}}, {"@scheme", "", changes{scheme}}, {"@path", "", changes{path}}, {"@query", "", changes{query}},
		{"@target-uri", "", changes{scheme, path, query}}, {"@request-target", "", changes{path, query}},
		{`@query-param;name="q"`, "1", changes{query}}, {"a", "", changes{header("a")}}, {"b;sf", "k=v", changes{header("b")}},
		{`c;key="k"`, "v", changes{header("c")}}, {"d;bs", ":az12:", changes{header("d")}},
		{"content-digest", "", changes{header("Content-Digest"), body}},
	}

	for algorithm, rounds := range map[httpsig.Algorithm]int{httpsig.Ed25519: 1500, httpsig.ECDSAP256: 100, httpsig.RSAPSS: 30} {
		f := newFixture()
		f.key, f.Nonce = testbot.NewKeyFor(algorithm), NonceIgnore
		f.list("bot", botID, f.key.JWK())
		f.discover(f.key) // so that a changed agent is not simply unknown
		for range rounds {
			s, possible := f.signature(), changes{host, header("Signature-Agent"), header("Signature-Input"), signature}
			for _, i := range random.Perm(len(components))[:random.IntN(6)] {
				c := components[i]
				if s.Cover(c.id); c.value != "" {
					s.Values[c.id] = c.value
				}
				possible = append(possible, c.changes...)
			}
			f.body("body", digestOf("sha-256", "body"))
			for _, name := range []string{"a", "b", "c", "d"} {
				f.r.Header.Set(name, "k=v")
			}
			f.expect(t, "verified", s.Apply(f.r))
			original := fmt.Sprint(f.r.Header)

			f.r.Body = io.NopCloser(strings.NewReader("body"))
			possible[random.IntN(len(possible))](f.r)
			if v, _ := f.check(describe(f.r)); outcome(v) == "verified" {
				t.Fatalf("%s %s %s with %v is verified; signed were %s", f.r.Method, f.r.Host, f.r.URL, f.r.Header, original)
			}
		}
	}
	if TableBytes() == 0 && !fips140.Enabled() {
		t.Error("no table was in use")
	}
}

// FuzzVerify starts from a signed request. Whatever verifies must have the base that was signed.
func FuzzVerify(f *testing.F) {
	fixture := newFixture()
	fixture.key = &testbot.Key{Private: ed25519.NewKeyFromSeed(make([]byte, 32)), Algorithm: httpsig.Ed25519, Thumbprint: "k"}
	fixture.list("bot", botID, fixture.key.JWK(`"kid":"k"`))
	fixture.Nonce = NonceIgnore
	explain := func(input, signature, agent string) (Result, []Report) {
		r := describe(newRequest(""))
		r.HTTP.Header = http.Header{"Signature-Input": {input}, "Signature": {signature}, "Signature-Agent": {agent}}
		r.Now, r.Message.Header = time.Unix(100, 0), r.HTTP.Header
		return fixture.check(r)
	}
	var signed []string
	for _, agent := range []string{`"https://bot.example"`, "https://bot.example", `sig1="https://bot.example";type=directory, x=1`} {
		s := testbot.NewSignature(fixture.key, agent).Raw("created", "99").Raw("expires", "101").Param("nonce", "n")
		h := s.Apply(newRequest("")).Header
		verdict, reports := explain(h.Get("Signature-Input"), h.Get("Signature"), agent)
		if outcome(verdict) != "verified" {
			f.Fatalf("the seed gives %+v", verdict)
		}
		signed = append(signed, reports[0].Base)
		f.Add(h.Get("Signature-Input"), h.Get("Signature"), agent)
	}
	f.Fuzz(func(t *testing.T, input, signature, agent string) {
		verdict, reports := explain(input, signature, agent)
		for _, r := range reports {
			if !r.Failed() && (!slices.Contains(signed, r.Base) || r.Signer.URL.ID != botID) {
				t.Fatalf("verified: %+v", reports)
			}
		}
		if text := verdict.Detail + verdict.ClaimedAgent; strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f }) {
			t.Fatalf("control characters in %q", text)
		}
	})
}
