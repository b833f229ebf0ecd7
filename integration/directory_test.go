package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const (
	directoryURL = "https://a.test" + agents.WellKnownPath
	// directorySite takes the directory's options, and further directives.
	directorySite = "https://a.test, https://localhost {\nimport tls\nweb_bot_auth_directory {\n%s\n}\n%s\n}"
)

func TestDirectoryServesSignedKeys(t *testing.T) {
	r, old, current, next := newRig(t), testbot.NewKey(), testbot.NewKey(), testbot.NewKey()
	r.write("old.pem", old.PrivatePEM())
	r.write("next.json", []byte(strings.Replace(next.PrivateJWK(), "{", `{"nbf":4102444800,`, 1)))
	t.Setenv("BOT_KEY", r.write("current.pem", current.PrivatePEM()))
	r.load(directorySite, `key DIR/old.pem {
			expires 2020-01-01
		}
		key {env.BOT_KEY} {
			not_before 2020-01-01
			expires 2100-01-01T01:00:00+01:00
		}
		key DIR/next.json
		max_age 10m`, "encode {\ngzip\nminimum_length 1\nmatch status 200\n}\nredir /* /login\nweb_bot_auth {\nrequire *\n}")

	got := r.do(get(directoryURL + "?v=1"))
	equal(t, "status", got.status, http.StatusOK)
	equal(t, "Cache-Control", got.header.Get("Cache-Control"), "public, max-age=600, no-transform")
	equal(t, "CORS", got.header.Get("Access-Control-Allow-Origin"), "*")
	set := testbot.Must(keys.ParseSet([]byte(got.body)))
	equal(t, "keys", len(set.Keys), 2)
	equal(t, "private or unusable keys", len(set.Unusable), 0)
	equal(t, "nbf", set.Find(current.Thumbprint).NotBefore.Unix(), 1577836800)
	equal(t, "exp", set.Find(current.Thumbprint).Expires.Unix(), 4102444800)
	equal(t, "a JWK's own nbf", set.Find(next.Thumbprint).NotBefore.Unix(), 4102444800)

	output, _ := caddyCommand(t, "web-bot-auth", "check", "--json", "--ca-file", r.dir+"/ca.pem", fmt.Sprint("localhost:", r.https)).Output()
	var report struct {
		Findings []struct{ Level, Check, Detail string }
	}
	if err := json.Unmarshal(output, &report); err != nil || len(report.Findings) == 0 {
		t.Fatalf("check printed %q: %v", output, err)
	}
	for _, f := range report.Findings {
		equal(t, fmt.Sprint(f), f.Level == "pass", f.Check != "key_validity")
	}

	head := r.do(request(http.MethodHead, directoryURL, nil))
	equal(t, "length of HEAD", head.header.Get("Content-Length"), fmt.Sprint(len(got.body)))
	unchanged := r.do(get(directoryURL, "If-None-Match", got.header.Get("Etag")))
	equal(t, "status with an ETag", unchanged.status, http.StatusNotModified)
	equal(t, "signature of a 304", unchanged.header.Get("Signature"), got.header.Get("Signature"))
	equal(t, "body with Range", r.do(get(directoryURL, "Range", "bytes=0-3")).body, got.body)
}

func TestDirectoryLeavesOtherRequests(t *testing.T) {
	r := newRig(t)
	r.write("bot.pem", testbot.NewKey().PrivatePEM())
	r.load(directorySite, "key DIR/bot.pem", "respond site")
	equal(t, "another path", r.do(get(directoryURL+"/x")).body, "site")
	equal(t, "POST", r.do(request(http.MethodPost, directoryURL, nil)).status, http.StatusMethodNotAllowed)
	equal(t, "preflight", r.do(request(http.MethodOptions, directoryURL, nil)).status, http.StatusNoContent)
}

func TestDirectorySignsOnlyForItsHosts(t *testing.T) {
	r := newRig(t)
	r.write("bot.pem", testbot.NewKey().PrivatePEM())
	r.load("http:// {\nweb_bot_auth_directory {\nkey DIR/bot.pem\nauthority bot.test\n}\n}")
	for host, signed := range map[string]bool{"bot.test": true, "BOT.test:80": true, "other.test": false, "bot.test.other.test": false} {
		got := r.do(get("http://"+host+agents.WellKnownPath, "X-Forwarded-Host", "bot.test"))
		contains(t, got.body, `"keys"`)
		equal(t, "signed for "+host, got.header.Get("Signature") != "", signed)
	}
	equal(t, "warnings", r.logCount("served unsigned"), 1)
}

func TestBotSideConfigMistakes(t *testing.T) {
	r, key := newRig(t), testbot.NewKey()
	r.write("bot.pem", key.PrivatePEM())
	r.write("public.pem", key.PublicPEM())
	const dir, transport = "web_bot_auth_directory {\n", "reverse_proxy a.test:1 {\ntransport web_bot_auth {\n"
	for _, test := range []struct {
		text string
		line int
		want string
	}{
		{"web_bot_auth_directory", 2, "a key is required"},
		{dir + "key DIR/public.pem\n}", 3, "signing needs the private one"},
		{dir + "key DIR/bot.pem\nkey DIR/absent.pem\n}", 4, "absent.pem"},
		{dir + "key DIR/bot.pem\nkey DIR/bot.pem\n}", 2, "key 2: it is the same"},
		{dir + "key DIR/bot.pem {\nexpires 01/02/2030\n}\n}", 4, "is not a date such as"},
		{dir + "key DIR/bot.pem {\nnot_before 2031-01-01\nexpires 2030-01-01\n}\n}", 2, "expires before it becomes valid"},
		{dir + "key DIR/bot.pem\nauthority https://a.test\n}", 4, "without a scheme"},
		{dir + "keys DIR/bot.pem\n}", 3, "expected one of authority, key, max_age"},
		{"reverse_proxy a.test:1 {\ntransport web_bot_auth\n}", 3, "a key is required"},
		{transport + "key DIR/public.pem\n}\n}", 4, "signing needs the private one"},
		{transport + "key DIR/bot.pem\nkey DIR/bot.pem\n}\n}", 5, "repeated"},
		{transport + "key DIR/bot.pem\nagent http://bot.test\n}\n}", 5, "must start with https://"},
		{transport + "key DIR/bot.pem\nprofile google\n}\n}", 5, "neither cloudflare nor ietf"},
		{transport + "key DIR/bot.pem\ncomponents accept;sf\n}\n}", 5, "use the ietf profile"},
		{transport + "key DIR/bot.pem\nlifetime 1ms\n}\n}", 5, "at least one second"},
		{transport + "key DIR/bot.pem\ndial_timeout soon\n}\n}", 5, "soon"},
		{transport + "key DIR/bot.pem\nagnet https://bot.test\n}\n}", 5, "agnet"},
		{"web_bot_auth_explain explain", 2, "takes only a matcher"},
	} {
		_, err := adapt([]byte("a.test {\n" + strings.ReplaceAll(test.text, "DIR", r.dir) + "\n}"))
		contains(t, fmt.Sprint(err), test.want, fmt.Sprint("Caddyfile:", test.line))
	}
}

func TestBotSideJSON(t *testing.T) {
	config, err := adapt([]byte(`a.test {
		web_bot_auth_explain /explain
		web_bot_auth_directory {
			key {env.KEY} {
				expires 2030-01-31
			}
			max_age 1s
		}
		reverse_proxy https://b.test {
			transport web_bot_auth {
				dial_timeout 1s
				key {env.KEY}
				agent https://a.test
				tls_server_name c.test
				profile ietf
				components @path
				lifetime 1s
			}
		}
	}`))
	equal(t, "error", err, nil)
	contains(t, string(config), `{"handler":"web_bot_auth_explain"}`,
		`{"handler":"web_bot_auth_directory","keys":[{"expires":"2030-01-31","file":"{env.KEY}"}],"max_age":1000000000}`,
		`{"agent":"https://a.test","components":["@path"],"dial_timeout":1000000000,"key":"{env.KEY}","lifetime":1000000000,`+
			`"profile":"ietf","protocol":"web_bot_auth","tls":{"server_name":"c.test"}}`)
}

func TestDirectoryWarnsWhenEveryKeyHasExpired(t *testing.T) {
	r := newRig(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth_directory {\nkey %s {\nexpires 2020-01-01\n}\n}\n}", r.write("bot.pem", testbot.NewKey().PrivatePEM()))
	equal(t, "body", r.do(get("https://a.test/.well-known/http-message-signatures-directory")).body, `{"keys":[]}`)
	equal(t, "warnings", r.logCount("every key of the directory has expired"), 1)
}
