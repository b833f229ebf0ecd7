package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// TestRealSigners sends what each signer is known to send, with throwaway keys.
func TestRealSigners(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	bot.Publish(testbot.Set(testbot.NewKey().JWK(`"kid":"mhxuPw"`), bot.Key.JWK(`"kid":"DYiMjA"`, `"alg":"EdDSA"`)), "Cache-Control", "no-store")
	r.serve("agent bot %s\nnonce once", bot.URL)

	quoted := `"` + bot.URL + `"`
	for _, test := range []struct {
		signer, label, agent, components, params string
		lifetime                                 time.Duration
		second                                   string
	}{
		{"ChatGPT", "sig1", quoted, "@authority @method @path signature-agent", "created keyid expires nonce tag alg", time.Hour, "replayed"},
		{"ChatGPT, later", "sig1", quoted, "@authority @method signature-agent", "created keyid expires nonce tag alg", time.Hour, "replayed"},
		{"Ahrefs", "sig", quoted, "@authority signature-agent", "created keyid alg expires nonce tag", time.Minute, "replayed"},
		{"DuckDuckBot", "sig1", bot.URL, "@method @authority @path signature-agent", "created expires alg tag keyid", 10 * time.Minute, "verified"},
		{"Google", "g", "g=" + quoted, `@authority signature-agent;key="g"`, "created expires keyid alg tag", time.Hour, "verified"},
		{"Naver", "sig1", "sig1=" + quoted, `@authority @method @path signature-agent;key="sig1"`, "created expires keyid tag", time.Hour, "verified"},
		{"Stripe Link", "sig1", `"` + bot.ID() + `"`, "@authority signature-agent", "created keyid alg expires tag", 10 * time.Minute, "verified"},
		{"browser extension", "sig1", "sig1=" + quoted + ";type=directory", `@authority signature-agent;key="sig1"`, "created keyid alg expires nonce tag", time.Hour, "replayed"},
		{"REDbot", "sig1", quoted, "@authority signature-agent", "created expires keyid alg nonce tag", 5 * time.Minute, "replayed"},
	} {
		s := bot.Signature().Valid(0, test.lifetime).Only(strings.Fields(test.params)...)
		s.Label, s.Agent, s.Components = test.label, test.agent, strings.Fields(test.components)
		s.Values[`signature-agent;key="`+test.label+`"`] = strings.TrimPrefix(test.agent, test.label+"=")
		if test.signer == "Google" {
			s.Param("keyid", "DYiMjA")
		}
		req := s.Apply(get("https://a.test/page?query=1"))
		equal(t, test.signer+"'s key", r.expect("verified", req).KeyID, bot.Key.Thumbprint)
		r.expect(test.second, req)
	}
}

func TestShopifyNeedsAnOptIn(t *testing.T) {
	r, apex, www := newRig(t), newBot(t), newBot(t)
	apex.Handle(func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, www.ID(), http.StatusMovedPermanently)
	})
	www.Publish(apex.Key.JWK())
	req := apex.Signature().Valid(-24*time.Hour, 89*24*time.Hour).Only("keyid", "nonce", "tag", "created", "expires").Apply(home())

	r.serve("agent shop %s", apex.URL)
	r.expect("lifetime_too_long", req)
	r.expect("directory_unavailable", apex.Signature().Apply(home()))
	contains(t, r.log(), `redirects to \"`+www.ID(), "keys_url")
	equal(t, "fetches of the redirect's target", www.Fetches.Load(), 0)

	r.serve("agent shop %s {\nkeys_url %s\nmax_lifetime 90d\nnonce ignore\n}", apex.URL, www.URL)
	r.expect("verified", req)
	equal(t, "agent", r.expect("verified", req).Agent, apex.ID())
}

// TestRealDirectories serves each captured directory as it was served.
func TestRealDirectories(t *testing.T) {
	r := newRig(t)
	for _, v := range testenv.JSONVector[[]struct {
		ID, Body    string
		Headers     map[string]string
		Thumbprints []string
	}](t, "directories.json") {
		bot := newBot(t)
		var header []string
		for name, value := range v.Headers {
			header = append(header, name, value)
		}
		bot.Publish(v.Body, header...)
		r.serve("agent bot %s", bot.URL)
		r.expect("unknown_key", bot.Signature().Apply(home()))

		var got []string
		for _, key := range r.status().Agents[0].Keys {
			got = append(got, key.Thumbprint)
		}
		equal(t, v.ID, fmt.Sprint(got), fmt.Sprint(v.Thumbprints))
	}
}

func TestTestKeysNeedAnOptIn(t *testing.T) {
	r := newRig(t)
	jwks := testenv.JSONVector[struct {
		Keys map[string]struct {
			Public  json.RawMessage `json:"public_jwk"`
			Private json.RawMessage `json:"private_jwk"`
		}
	}](t, "rfc9421.json").Keys["test-key-ed25519"]
	pair := testbot.Must(keys.ReadPrivate(r.write("private.json", jwks.Private)))
	key := &testbot.Key{Private: pair.Private, Algorithm: "ed25519", Thumbprint: pair.Thumbprint}

	r.serve("key demo %s", r.write("public.json", jwks.Public))
	r.expect("test_key", testbot.NewSignature(key, "").Apply(home()))
	r.serve("key demo DIR/public.json\nallow_test_keys")
	r.expect("verified", testbot.NewSignature(key, "").Apply(home()))
}

func TestMalformedHeadersAreInvalid(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	for _, name := range []string{"Signature-Input", "Signature", "Signature-Agent"} {
		for _, value := range []string{"(", "sig1=(((", "{env.HOME}", "sig1=\xff", strings.Repeat("a", 9000)} {
			req := bot.Signature().Apply(home())
			req.Header.Set(name, value)
			equal(t, "status", r.expect("malformed", req).Status, "invalid")
		}
	}
}

// RFC 9651, section 4.2.7, asks parsers to accept this.
func TestBase64WithoutPadding(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	unpadded := strings.NewReplacer("==:", ":", "=:", ":")
	req := bot.Signature().Apply(home())
	req.Header.Set("Signature", "sig1="+unpadded.Replace(strings.TrimPrefix(req.Header.Get("Signature"), "sig1=")))
	r.expect("verified", req)

	digest := "sha-256=" + unpadded.Replace(strings.TrimPrefix(sha256Field("body"), "sha-256="))
	for body, want := range map[string]string{"body": "verified", "other": "bad_digest"} {
		r.expect(want, bot.Signature().Cover("content-digest").Apply(request("POST", "https://a.test/", strings.NewReader(body), "Content-Digest", digest)))
	}
}

func TestUnknownMemberParameterIsNoFault(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	for _, parameters := range []string{";x=1", ";type=directory;x=1", ";type=other"} {
		member := `"` + bot.URL + `"` + parameters
		s := testbot.NewSignature(bot.Key, "sig1="+member)
		s.Components = []string{"@authority"}
		equal(t, parameters, r.verdict(s.CoverAs(`signature-agent;key="sig1"`, member).Apply(home())).Status, "unverified")
	}
}

func TestSignatureThatExpiredExactlyTheSkewAgo(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	for _, skew := range []time.Duration{0, time.Minute} {
		r.serve("agent bot %s\nclock_skew %s", bot.URL, skew)
		r.warm(bot)
		r.expect("expired", bot.Signature().Valid(-time.Hour, -skew).Apply(home()))
		r.expect("expired", bot.Signature().Valid(-time.Hour, -skew).Without("nonce").Apply(home()))
	}
}

func TestMistakesInSignatureAgentAreNamedPlainly(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(explainSite, "agent bot "+bot.URL, "")
	for _, agent := range []string{`"` + bot.URL + `"`, `sig1="` + bot.URL + `"`} {
		uncovered := testbot.NewSignature(bot.Key, agent)
		uncovered.Components = []string{"@authority"}
		contains(t, explained(r, uncovered.Apply(get(explainURL))).Detail, "Signature-Agent is not covered")
	}
	for _, url := range []string{bot.URL, bot.ID()} {
		unquoted := testbot.NewSignature(bot.Key, "sig1="+url)
		unquoted.Components = []string{"@authority"}
		contains(t, explained(r, unquoted.CoverAs(`signature-agent;key="sig1"`, url).Apply(get(explainURL))).Detail, "the member needs quotes")
	}
}
