// Demo starts Caddy on example.Caddyfile and a throwaway bot with an HTTPS key directory, all on
// loopback, and prints the verdicts for four requests. Run it from the repository's root.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	"github.com/caddy-web-bot-auth/webbotauth"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

func main() {
	if err := run(os.Stdout, "example.Caddyfile"); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, caddyfile string) (err error) {
	dir, err := os.MkdirTemp("", "web-bot-auth-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	ca := testbot.NewCA()
	bot := testbot.NewBot(ca)
	defer bot.Close()
	site, err := startCaddy(caddyfile, dir, ca, bot.URL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, caddy.Stop()) }()
	fmt.Fprintf(out, "Caddy serves %s and trusts the bot whose keys are at %s\n\n", site, bot.ID())

	// sign signs as a bot would whose clock is this far off.
	sign := func(r *http.Request, offset time.Duration) error {
		s, err := signer.New(signer.Config{
			Key: bot.Key.Private, Agent: bot.URL, Components: []string{"@path"},
			Now: func() time.Time { return time.Now().Add(offset) },
		})
		if err != nil {
			return err
		}
		return s.Sign(r)
	}
	for _, step := range []struct {
		name    string
		prepare func(*http.Request) error
	}{
		{"unsigned", func(*http.Request) error { return nil }},
		{"signed", func(r *http.Request) error { return sign(r, 0) }},
		{"tampered", func(r *http.Request) error {
			err := sign(r, 0)
			r.URL.Path = "/admin"
			return err
		}},
		{"expired", func(r *http.Request) error { return sign(r, -time.Hour) }},
	} {
		verdict, err := send(site+"/article", step.prepare)
		if err != nil {
			return fmt.Errorf("%s request: %w", step.name, err)
		}
		fmt.Fprintf(out, "%-8s request -> %s", step.name, verdict)
	}
	return nil
}

func send(url string, prepare func(*http.Request) error) ([]byte, error) {
	r, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if err := prepare(r); err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// startCaddy runs the Caddyfile on a free port, trusting ca for fetches, and with its files in dir.
func startCaddy(caddyfile, dir string, ca *testbot.CA, agent string) (site string, err error) {
	port, caFile := fmt.Sprint(testbot.FreePort()), filepath.Join(dir, "ca.pem")
	text, err := os.ReadFile(caddyfile)
	if err := errors.Join(err, os.WriteFile(caFile, ca.PEM(), 0o600), os.Setenv("PORT", port),
		os.Setenv("DEMO_AGENT", "agent demo-bot "+agent), os.Setenv("XDG_DATA_HOME", dir)); err != nil {
		return "", err
	}
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(text, nil)
	if err != nil {
		return "", err
	}
	var config caddy.Config
	if err := json.Unmarshal(adapted, &config); err != nil {
		return "", err
	}
	config.AppsRaw["web_bot_auth"] = caddyconfig.JSON(&webbotauth.Keystore{CAFile: caFile}, nil)
	config.Admin = &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}}
	config.StorageRaw = caddyconfig.JSON(map[string]string{"module": "file_system", "root": dir}, nil)
	config.Logging.Logs = map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}
	return "http://localhost:" + port, caddy.Run(&config)
}
