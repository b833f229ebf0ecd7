package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestTokensInURLsStaySecret(t *testing.T) {
	const token = "hunter2"
	r, listed, good, failing, moved := newRig(t), newBot(t), newBot(t), newBot(t), newBot(t)
	good.Handle(func(w http.ResponseWriter, req *http.Request) {
		equal(t, "the token that is sent", req.URL.Query().Get("token"), token)
		fmt.Fprint(w, listed.URL, "\nnot a URL\n")
	})
	failing.Fail()
	moved.Handle(func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, failing.URL+"/moved?"+req.URL.RawQuery, http.StatusFound)
	})
	refusing := fmt.Sprint("https://127.0.0.1:", testbot.FreePort())
	var options strings.Builder
	for _, host := range []string{good.URL, failing.URL, moved.URL, refusing} {
		fmt.Fprintf(&options, "registry %s/list?token=%s\n", host, token)
	}
	for i, host := range []string{failing.URL, moved.URL, refusing} {
		fmt.Fprintf(&options, "agent bot%d https://bot%[1]d.example {\nkeys_url %s/keys?token=%s\n}\n", i, host, token)
	}
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.serve("%s", &options)
	r.warm(listed)

	shown := map[string]string{}
	for _, command := range []string{"refresh", "refresh --json", "status", "status --json"} {
		shown[command], _ = r.adminCommand(strings.Fields(command)...)
		contains(t, shown[command], good.URL+"/list")
	}
	shown["the log"], shown["the metrics"] = r.log(), r.askAdmin("GET", "/metrics").body
	contains(t, shown["the log"], "registry is failing", "skipped")
	for where, text := range shown {
		equal(t, "the token is in "+where, strings.Contains(text, token), false)
	}
}

// A signature without a nonce works again for whoever reads it in a log.
func TestErrorLogHasNoSignature(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	down := fmt.Sprint("reverse_proxy 127.0.0.1:", testbot.FreePort())
	for name, directives := range map[string]string{
		"an upstream that is down": down,
		"an error":                 "error 500",
		"a failing error page":     down + "\nhandle_errors {\n" + down + "\n}",
	} {
		r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\n%s\n}", bot.URL, directives)
		before, req := r.logCount("http.log.error"), bot.Signature().Without("nonce").Apply(home())
		equal(t, name+" is a server error", r.do(req).status >= 500, true)
		eventually(t, "the error is logged", func() bool { return r.logCount("http.log.error") > before })
		equal(t, "signatures in the log after "+name, r.logCount(req.Header.Get("Signature")), 0)
	}
}
