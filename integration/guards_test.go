package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestWhatAnUntrustedBalancerSaysOfTLS(t *testing.T) {
	// This is a version 2 header from 198.51.100.1:1234 to 127.0.0.1, with one PP2_TYPE_SSL value.
	binary := func(port, client string) string {
		return "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x1e" + "\xc6\x33\x64\x01\x7f\x00\x00\x01\x04\xd2" + port +
			"\x20\x00\x0f" + client + "\x00\x00\x00\x00\x21\x00\x07TLSv1.3"
	}
	const port80, port443, withTLS, withoutTLS = "\x00\x50", "\x01\xbb", "\x01", "\x00"
	r, bot := newRig(t), newBot(t)
	r.global = proxyProtocol
	r.load("http://a.test {\nweb_bot_auth {\nagent bot %s\n}\nimport verdict\n}", bot.URL)
	for name, test := range map[string]struct{ preface, want string }{
		"port 443":           {"PROXY TCP4 " + remotePeer + " 127.0.0.1 1234 443\r\n", "verified"},
		"port 80":            {"PROXY TCP4 " + remotePeer + " 127.0.0.1 1234 80\r\n", "insecure_transport"},
		"TLS on port 80":     {binary(port80, withTLS), "verified"},
		"no TLS on port 443": {binary(port443, withoutTLS), "insecure_transport"},
	} {
		got := r.doWith(r.withPreface(test.preface), sentTo(bot.Signature().Apply(home()), "http://a.test/"))
		equal(t, name, r.decode(got).outcome(), test.want)
	}
}

func TestRefusalsStandBesideAKeyDirectory(t *testing.T) {
	r := newRig(t)
	r.write("bot.pem", testbot.NewKey().PrivatePEM())
	const require, directory = "web_bot_auth {\nrequire *\n}\n", "web_bot_auth_directory {\nkey DIR/bot.pem\n}\n"
	r.load("https://a.test {\nimport tls\n%s%srespond app\n}", require, directory)
	equal(t, "the directory", r.do(get(directoryURL)).status, http.StatusOK)
	equal(t, "a POST to it", r.do(request("POST", directoryURL, strings.NewReader("text"))).status, http.StatusForbidden)

	// None of these directories would get the request.
	for name, sites := range map[string]string{
		"after the handle block that matches": "https://a.test {\nimport tls\n" + require + "handle /.well-known/* {\nrespond app\n}\nhandle {\n" + directory + "}\n}",
		"on the catch-all site":               "https://a.test {\nimport tls\n" + require + "respond app\n}\nhttps:// {\nimport tls\n" + directory + "}",
	} {
		r.load("%s", sites)
		equal(t, "a directory "+name, r.do(get(directoryURL)).status, http.StatusForbidden)
	}
}
