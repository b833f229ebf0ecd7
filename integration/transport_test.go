package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// relaySite is http://relay.test, which signs for bot. It takes the upstreams, further options of
// the transport, and further options of reverse_proxy.
func relaySite(r *rig, bot *testbot.Bot, upstreams, transportOptions, proxyOptions string) string {
	return fmt.Sprintf("\nhttp://relay.test {\nreverse_proxy %s {\ntransport web_bot_auth {\nkey %s\nagent %s\n%s\n}\n%s\n}\n}\n",
		upstreams, r.write("bot.pem", bot.Key.PrivatePEM()), bot.URL, transportOptions, proxyOptions)
}

const relayTrust = "tls_trust_pool file {\npem_file DIR/ca.pem\n}\n"

func TestTransportSignsWhatTheUpstreamSees(t *testing.T) {
	for name, options := range map[string]string{
		"cloudflare over HTTP/2": "",
		"ietf over HTTP/1.1":     "profile ietf\nversions 1.1",
		"ietf over HTTP/3":       "profile ietf\nversions 3",
	} {
		t.Run(name, func(t *testing.T) {
			r, bot := newRig(t), newBot(t)
			const components = "@method @target-uri x-job content-digest"
			r.load("%s", strings.Replace(verdictSite("agent bot "+bot.URL+"\nnonce required\nrequire_components "+components), "a.test", "127.0.0.1", 1)+
				relaySite(r, bot, fmt.Sprint("https://127.0.0.1:", r.https), relayTrust+options+"\ncomponents "+components, "header_up X-Job 7\nrewrite /v2{uri}"))

			r.expect("verified", get("http://relay.test/a%2Fb|c?d=e"))
			r.expect("verified", forged(bot).Apply(get("http://relay.test/")))
			r.expect("verified", request(http.MethodPost, "http://relay.test/", strings.NewReader("sized"), "Content-Digest", "sha-256=:AAAA:"))
			r.expect("verified", request(http.MethodPost, "http://relay.test/", io.MultiReader(strings.NewReader("chunked"))))
		})
	}
}

func TestTransportDropsTheClientsSignature(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	echo := upstream(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Header) })
	r.load("%s", relaySite(r, bot, echo, "", ""))
	got := r.do(get("http://relay.test/", "Signature", "theirs", "Signature-Input", "theirs", "Signature-Agent", "theirs", "Signature-Key", "theirs"))
	contains(t, got.body, bot.Key.Thumbprint)
	equal(t, "passed on in "+got.body, strings.Contains(got.body, "theirs"), false)
}

func TestTransportSignsEachAttempt(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	var mu sync.Mutex
	inputs := map[string]string{}
	flaky := upstream(t, func(_ http.ResponseWriter, req *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if inputs[req.Header.Get("Signature-Input")] = string(testbot.Must(io.ReadAll(req.Body))); len(inputs) < 3 {
			panic(http.ErrAbortHandler)
		}
	})
	r.load("%s", relaySite(r, bot, flaky, "components content-digest", "lb_retries 2\nlb_retry_match method POST"))
	equal(t, "status", r.do(request(http.MethodPost, "http://relay.test/", io.MultiReader(strings.NewReader("whole")))).status, http.StatusOK)
	mu.Lock()
	defer mu.Unlock()
	equal(t, "different signatures", len(inputs), 3)
	for input, body := range inputs {
		contains(t, input, `"content-digest"`)
		equal(t, "body", body, "whole")
	}
}

func TestTransportSignsHealthChecks(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	seen := make(chan string, 1)
	target := upstream(t, func(_ http.ResponseWriter, req *http.Request) { seen <- req.Header.Get("Signature-Input") })
	r.load("%s", relaySite(r, bot, target, "", "health_uri /health\nhealth_interval 1h"))
	eventually(t, "a health check arrives", func() bool { return len(seen) > 0 })
	contains(t, <-seen, bot.Key.Thumbprint)
}

func TestTransportSendsNothingItCannotSign(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("%s", relaySite(r, bot, upstream(t, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") }), "components x-job", ""))
	equal(t, "status", r.do(get("http://relay.test/")).status, http.StatusBadGateway)
	eventually(t, "the log names the component", func() bool { return r.logCount("x-job") > 0 })
}

func TestTransportSignsTargetsThatAreNotASCII(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	for _, component := range []string{"@query", "@target-uri", "@request-target", "@path", `@query-param;name="q"`} {
		r.load("%s", strings.Replace(verdictSite("agent bot "+bot.URL+"\nrequire_components "+component), "a.test", "127.0.0.1", 1)+
			relaySite(r, bot, fmt.Sprint("https://127.0.0.1:", r.https), relayTrust+"profile ietf\ncomponents "+component, ""))
		r.expect("verified", get("http://relay.test/?q=café"))
		r.expect("verified", get("http://relay.test/café?q=caf%C3%A9&r=東京"))
	}
}
