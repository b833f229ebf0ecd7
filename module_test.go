package webbotauth_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	_ "github.com/caddy-web-bot-auth/webbotauth"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// The tests here are quick, and need only this module. The thorough ones are in the folder integration.

// ca certifies the bots' directories.
var ca = testbot.NewCA()

// outcome is what the site answers.
const outcome = "{http.webbotauth.status} {http.webbotauth.reason}{http.webbotauth.name}"

func TestMain(m *testing.M) {
	home := testbot.Must(os.MkdirTemp("", "webbotauth"))
	os.Setenv("XDG_DATA_HOME", home)
	os.Setenv("XDG_CONFIG_HOME", home)
	code := m.Run()
	os.RemoveAll(home)
	os.Exit(code)
}

func TestOneImportRegistersEveryModule(t *testing.T) {
	for _, id := range []string{
		"web_bot_auth", "admin.api.web_bot_auth", "http.handlers.web_bot_auth", "http.matchers.web_bot_auth",
		"http.handlers.web_bot_auth_directory", "http.handlers.web_bot_auth_explain",
		"http.reverse_proxy.transport.web_bot_auth", "caddy.listeners.request_mtls",
	} {
		if _, err := caddy.GetModule(id); err != nil {
			t.Error(err)
		}
	}
}

func TestVerdictsThroughCaddy(t *testing.T) {
	bot, stranger := newBot(t), newBot(t)
	port := startCaddy(t, trusting(bot))
	post := func() *http.Request {
		req := get(fmt.Sprint("http://127.0.0.1:", port))
		req.Method, req.Host, req.Close = http.MethodPost, "a.test", true
		return req
	}
	signed := bot.Signature().Apply(post())
	for _, test := range []struct {
		req  *http.Request
		want string
	}{
		{post(), "unsigned "},
		{signed, "verified bot"},
		{signed, "invalid replayed"},
		{forged(bot).Apply(post()), "invalid bad_signature"},
		{stranger.Signature().Apply(post()), "unverified unknown_agent"},
	} {
		resp, err := http.DefaultClient.Do(test.req)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil || string(got) != test.want {
			t.Errorf("got %q and error %v, want %q", got, err, test.want)
		}
	}
}

// siteConfig is a whole config for http://a.test on loopback, around the JSON of one handler.
func siteConfig(t testing.TB, port int, handlerJSON []byte) []byte {
	roots := filepath.Join(t.TempDir(), "ca.pem")
	writeFile(t, roots, ca.PEM())
	handler := caddyconfig.JSONModuleObject(json.RawMessage(handlerJSON), "handler", "web_bot_auth", nil)
	return fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"storage": {"module": "file_system", "root": %q},
		"apps": {
			"web_bot_auth": {"ca_file": %q},
			"http": {"servers": {"site": {
				"listen": ["127.0.0.1:%d"], "automatic_https": {"disable": true},
				"routes": [{"match": [{"host": ["a.test"]}], "handle": [%s, {"handler": "static_response", "body": %q}]}]
			}}}
		}
	}`, caddy.AppDataDir(), roots, port, handler, outcome)
}

// startCaddy serves the site in this process until the test ends, and returns its port.
func startCaddy(t testing.TB, handlerJSON string) int {
	port := testbot.FreePort()
	if err := caddy.Load(siteConfig(t, port, []byte(handlerJSON)), true); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := caddy.Stop(); err != nil {
			t.Error(err)
		}
	})
	return port
}

// trusting returns the JSON of a handler that lists the bot.
func trusting(bot *testbot.Bot) string {
	return fmt.Sprintf(`{"agents": [{"name": "bot", "url": %q}]}`, bot.URL)
}

func adapt(caddyfile []byte) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(caddyfile, map[string]any{"filename": "Caddyfile"})
	return config, err
}

func newBot(t testing.TB) *testbot.Bot {
	bot := testbot.NewBot(ca)
	t.Cleanup(bot.Close)
	return bot
}

// forged names the bot's key, but is made with another.
func forged(bot *testbot.Bot) *testbot.Signature {
	s := bot.Signature()
	s.Key = testbot.NewKey()
	return s
}

func get(url string) *http.Request {
	return testbot.Must(http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil))
}

func writeFile(t testing.TB, path string, content []byte) {
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func contains(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
