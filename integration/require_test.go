package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestRequire(t *testing.T) {
	r, bot, other, down, otherDown := newRig(t), newBot(t), newBot(t), newBot(t), newBot(t)
	down.Fail()
	otherDown.Fail()
	r.load(`https://a.test {
		import tls
		rewrite /alias %s
		handle {
			web_bot_auth {
				agent bot %s
				agent other %s
				agent down %s
				agent other-down %s
				require bot %[4]s
				max_body 4
				nonce once
			}
			respond in{query}
		}
		handle_errors {
			respond "error {http.webbotauth.reason}"
		}
	}`, agents.WellKnownPath, bot.URL, other.URL, down.URL, otherDown.URL)

	mine, theirs := bot.Signature().Apply(home()), other.Signature().Apply(home())
	const directory = "https://a.test" + agents.WellKnownPath
	for _, test := range []struct {
		req  *http.Request
		want string
	}{
		{mine, "200 in Vary"},
		{mine, "429 error replayed Accept-Signature"},
		{theirs, "403 error  Accept-Signature"},
		{theirs, "403 error replayed Accept-Signature"},
		{home(), "403 error  Accept-Signature"},
		{forged(bot).Apply(home()), "403 error bad_signature Accept-Signature"},
		{withDigest(bot.Signature(), "https://a.test/", "too long"), "413 error body_too_large"},
		{withDigest(other.Signature(), "https://a.test/", "too long"), "403 error body_too_large Accept-Signature"},
		{down.Signature().Apply(home()), "503 error directory_unavailable Retry-After"},
		{otherDown.Signature().Apply(home()), "403 error directory_unavailable Accept-Signature"},
		{get(directory), "403 error  Accept-Signature"},
		{request("HEAD", directory, nil), "403  Accept-Signature"},
		{get(directory + "?p=123"), "403 error  Accept-Signature"},
		{request("POST", directory, nil), "403 error  Accept-Signature"},
		{get(directory + "/../../secret"), "403 error  Accept-Signature"},
		{get("https://a.test/alias"), "403 error  Accept-Signature"},
	} {
		got := r.do(test.req)
		summary := fmt.Sprint(got.status, " ", got.body)
		for _, name := range []string{"Vary", "Accept-Signature", "Retry-After"} {
			if got.header[name] != nil {
				summary += " " + name
			}
		}
		equal(t, test.req.Method+" "+test.req.URL.Path, summary, test.want)
	}
}

func TestRequireAnyone(t *testing.T) {
	r, bot, stranger := newRig(t), newBot(t), newBot(t)
	r.keystoreOpts = fmt.Sprint("replay_store redis://127.0.0.1:", testbot.FreePort())
	r.serve("agent bot %s\nrequire *", bot.URL)
	equal(t, "verified", r.do(bot.Signature().Without("nonce").Apply(home())).status, http.StatusOK)
	equal(t, "no replay store", r.do(bot.Signature().Apply(home())).status, http.StatusServiceUnavailable)
	equal(t, "signatures in the log", r.logCount("sig1="), 0)
	equal(t, "unlisted", r.do(stranger.Signature().Apply(home())).status, http.StatusForbidden)
	equal(t, "unsigned", r.do(home()).status, http.StatusForbidden)
}

// TestSigningOnlyWhenChallenged signs exactly what Accept-Signature asks for.
func TestSigningOnlyWhenChallenged(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	for body, nonce := range map[string]string{"": "\nnonce required", "order": " {\nnonce required\n}"} {
		r.serve("require bot\nrequire_components @method @path content-digest\nagent bot %s%s", bot.URL, nonce)
		newRequest := func() *http.Request { return request("POST", "https://a.test/buy", strings.NewReader(body)) }
		refused := r.do(newRequest())
		equal(t, "status", refused.status, http.StatusForbidden)

		accept := testbot.Must(httpsfv.UnmarshalDictionary(refused.header["Accept-Signature"]))
		label := accept.Names()[0]
		member, _ := accept.Get(label)
		asked, req := member.(httpsfv.InnerList), newRequest()
		s := testbot.NewSignature(bot.Key, "").Only(append(asked.Params.Names(), "keyid")...)
		s.Label, s.Agent, s.Components = label, label+`="`+bot.ID()+`"`, nil
		s.Values[`signature-agent;key="`+label+`"`] = `"` + bot.ID() + `"`
		for _, name := range []string{"nonce", "tag"} {
			value, _ := asked.Params.Get(name)
			s.Param(name, value.(string))
		}
		for _, item := range asked.Items {
			if s.Cover(item.Value.(string) + testbot.Must(httpsfv.Marshal(item.Params))); item.Value == "content-digest" {
				req.Header.Set("Content-Digest", sha256Field(body))
			}
		}
		equal(t, "asked for a digest", req.Header.Get("Content-Digest") != "", body != "")
		r.expect("verified", s.Apply(req))
	}
}

func TestChallengeAndVary(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	varying := upstream(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Vary", "Cookie") })
	for options, want := range map[string]string{"": "", "challenge": `sig1=("@authority" "signature-agent";key="sig1");created;expires;tag="web-bot-auth"`} {
		r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n%s\n}\nreverse_proxy %s\n}", bot.URL, options, varying)
		unsigned, signed := r.do(home()), r.do(bot.Signature().Apply(home()))
		equal(t, "unsigned", fmt.Sprint(unsigned.status, unsigned.header["Vary"], unsigned.header.Get("Accept-Signature")), "200 [Cookie]"+want)
		equal(t, "signed", fmt.Sprint(signed.header["Vary"], signed.header.Get("Accept-Signature")), "[Signature Cookie]")
	}
}

func TestRequireExemptsOnlyAServedDirectory(t *testing.T) {
	r := newRig(t)
	r.write("bot.pem", testbot.NewKey().PrivatePEM())
	const require, directory = "web_bot_auth {\nrequire *\n}\n", "web_bot_auth_directory {\nkey DIR/bot.pem\n}\n"
	site := func(host, directives string) string {
		return "https://" + host + " {\nimport tls\n" + directives + "respond app\n}\n"
	}
	for name, test := range map[string]struct {
		sites  string
		served bool
	}{
		"beside require":         {site("a.test", require+directory), true},
		"after it in a route":    {site("a.test", "route {\n"+require+directory+"}\n"), true},
		"in a handle block":      {site("a.test", require+"handle /.well-known/* {\n"+directory+"}\n"), true},
		"nowhere":                {site("a.test", require), false},
		"on another site":        {site("a.test", require) + site("b.test", directory), false},
		"in another handle":      {site("a.test", require+"handle /other/* {\n"+directory+"}\n"), false},
		"behind the application": {site("a.test", "route {\n"+require+"respond app\n"+directory+"}\n"), true},
	} {
		r.load("%s", test.sites)
		want := map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[test.served]
		for _, url := range []string{directoryURL, directoryURL + "?p=123"} {
			got := r.do(get(url))
			equal(t, name+": status", got.status, want)
			equal(t, name+": keys in "+got.body, strings.Contains(got.body, `"keys"`), test.served)
		}
		equal(t, name+": HEAD", r.do(request("HEAD", directoryURL, nil)).status, want)
		for _, req := range []*http.Request{request("POST", directoryURL, nil), get(directoryURL + "/../../secret"), get(directoryURL + "/")} {
			equal(t, name+": the application answers "+req.Method+" "+req.URL.Path, r.do(req).body == "app", false)
		}
	}
}
