// Demo starts Caddy on example.Caddyfile, a throwaway bot that signs, and stand-ins for Googlebot's
// address list and for DNS, all on loopback. It then prints the verdicts for a few requests. Run it
// from the repository's root.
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
	list := testbot.NewBot(ca)
	defer list.Close()
	list.Publish(`{"prefixes": [{"ipv4Prefix": "203.0.113.0/24"}]}`)
	dns := testbot.NewDNS()
	defer dns.Close()
	dns.PTR("192.0.2.7", "crawl-7.googlebot.com")
	dns.Host("crawl-7.googlebot.com", "192.0.2.7")

	agents := fmt.Sprintf("agent demo-bot %s\nagent googlebot {\naddresses %s/googlebot.json\n}", bot.URL, list.URL)
	site, err := startCaddy(caddyfile, dir, ca, agents, dns.Addr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, caddy.Stop()) }()
	fmt.Fprintf(out, "Caddy serves %s and trusts the bot whose keys are at %s\n", site, bot.ID())
	fmt.Fprint(out, "In this demo Googlebot's list has 203.0.113.0/24, and DNS gives it 192.0.2.7 too.\n\n")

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
		{"unsigned request", func(*http.Request) error { return nil }},
		{"signed request", func(r *http.Request) error { return sign(r, 0) }},
		{"tampered request", func(r *http.Request) error {
			err := sign(r, 0)
			r.URL.Path = "/admin"
			return err
		}},
		{"expired request", func(r *http.Request) error { return sign(r, -time.Hour) }},
		{"listed Googlebot", googlebotFrom("203.0.113.5")},
		{"Googlebot in DNS", googlebotFrom("192.0.2.7")},
		{"fake Googlebot", googlebotFrom("198.51.100.9")},
	} {
		verdict, err := send(site+"/article", step.prepare)
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		fmt.Fprintf(out, "%-16s -> %s", step.name, verdict)
	}
	return nil
}

// googlebotFrom plays a trusted proxy that forwards a request from addr with Googlebot's User-Agent.
func googlebotFrom(addr string) func(*http.Request) error {
	return func(r *http.Request) error {
		r.Header.Set("User-Agent", "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)")
		r.Header.Set("X-Forwarded-For", addr)
		return nil
	}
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
func startCaddy(caddyfile, dir string, ca *testbot.CA, agents, resolver string) (site string, err error) {
	port, caFile := fmt.Sprint(testbot.FreePort()), filepath.Join(dir, "ca.pem")
	text, err := os.ReadFile(caddyfile)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(caFile, ca.PEM(), 0o600); err != nil {
		return "", err
	}
	for name, value := range map[string]string{"PORT": port, "DEMO_AGENT": agents, "TRUSTED_PROXIES": "127.0.0.1", "XDG_DATA_HOME": dir} {
		if err := os.Setenv(name, value); err != nil {
			return "", err
		}
	}
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(text, nil)
	if err != nil {
		return "", err
	}
	var config caddy.Config
	if err := json.Unmarshal(adapted, &config); err != nil {
		return "", err
	}
	config.AppsRaw["web_bot_auth"] = caddyconfig.JSON(&webbotauth.Keystore{CAFile: caFile, Resolvers: []string{resolver}}, nil)
	config.Admin = &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}}
	config.StorageRaw = caddyconfig.JSON(map[string]string{"module": "file_system", "root": dir}, nil)
	config.Logging.Logs = map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}
	return "http://localhost:" + port, caddy.Run(&config)
}
