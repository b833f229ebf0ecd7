package integration

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// walkthrough runs the blocks of docs/bots.md, with its hosts moved to loopback.
type walkthrough struct {
	*rig
	text, path string
	addresses  *strings.Replacer
}

// blocks returns the code blocks of one language under a heading.
func (w *walkthrough) blocks(heading, language string) (blocks []string) {
	w.t.Helper()
	_, section, _ := strings.Cut(w.text, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, w.addresses.Replace(match[1]))
	}
	if blocks == nil {
		w.t.Fatalf("no %s block under %q", language, heading)
	}
	return blocks
}

func (w *walkthrough) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), testenv.Program(w.t, "sh"), "-c", script)
	cmd.Dir, cmd.Env = w.dir, []string{"PATH=" + w.path, "HOME=" + w.dir, asCaddy + "=1", "CURL_CA_BUNDLE=ca.pem"}
	return cmd
}

func (w *walkthrough) shell(heading string) string {
	w.t.Helper()
	return outputOf(w.t, w.command(w.blocks(heading, "sh")[0]))
}

func TestWalkthrough(t *testing.T) {
	testenv.Program(t, "curl")
	bot, site := newRig(t), newRig(t)
	agent, target := fmt.Sprint("https://localhost:", bot.https), fmt.Sprint("https://localhost:", site.https)
	w := &walkthrough{
		rig: bot, text: strings.ReplaceAll(readText(repository+"/docs/bots.md"), "\r", ""), path: pathWithCaddy(t),
		addresses: strings.NewReplacer(
			"check https://bot.example", "check --ca-file ca.pem "+agent,
			"https://bot.example", agent, "bot.example {", agent+" {\nimport tls",
			"reverse_proxy https://example.com", "reverse_proxy "+target, "https://example.com", target,
			"example.com {", target+" {\nimport tls",
			":8080", fmt.Sprint(":", bot.http), "web-bot-auth proxy", fmt.Sprint("web-bot-auth proxy --ca-file ca.pem --listen 127.0.0.1:", bot.http),
			"\tkey ", "\tkey DIR/", "transport web_bot_auth {", "transport web_bot_auth {\n"+relayTrust,
		),
	}
	caddyfile := func(heading string) string { return w.blocks(heading, "caddyfile")[0] }

	w.shell("Make a key")
	published, relay := caddyfile("Publish it"), caddyfile("Sign through a relay")
	bot.load("%s", published)
	report := w.shell("Publish it")
	contains(t, report, "every key has signed", "Next: Register "+agent)
	explainLacks(t, report, "warning", "failure")

	site.spawn(caddyfile("Register it"))
	equal(t, "curl", w.shell("Sign with curl"), "verified")
	steps := w.blocks("Sign everything with the proxy", "sh")
	proxy := startProxy(bot, w.command("exec "+steps[0]))
	equal(t, "proxy", outputOf(t, w.command(steps[1])), "verified")
	proxy.stop()

	// From here on a Go program sends requests without a pause, and every one must be verified.
	var client atomic.Pointer[http.Client]
	useKey := func(name string) {
		s := testbot.Must(signer.New(signer.Config{Key: testbot.Must(signer.LoadKey(filepath.Join(bot.dir, name))), Agent: agent}))
		client.Store(&http.Client{Transport: s.Transport(site.client.Transport)})
	}
	visit := func() string { return site.doWith(client.Load(), get(target)).body }
	useKey("bot.pem")
	var done atomic.Bool
	var traffic sync.WaitGroup
	stop := func() { done.Store(true); traffic.Wait() }
	defer stop()
	traffic.Go(func() {
		for !done.Load() && !t.Failed() {
			equal(t, "during the rotation", visit(), "verified")
		}
	})
	step := func(sites string) {
		bot.load("%s", sites)
		equal(t, "relay", w.shell("Sign through a relay"), "verified")
		equal(t, "Go", visit(), "verified")
	}

	step(published + relay)
	w.shell("Rotate the key")
	rotation, nextRelay := w.blocks("Rotate the key", "caddyfile"), strings.ReplaceAll(relay, "bot.pem", "bot-next.pem")
	step(rotation[0] + relay)
	contains(t, w.shell("Publish it"), "usable keys: 2")
	step(rotation[0] + nextRelay)
	useKey("bot-next.pem")
	step(rotation[1] + nextRelay)

	// This stands in for the hour after which the site's copy of the directory expires.
	if output, err := caddyCommand(t, "web-bot-auth", "refresh", "--address", fmt.Sprint("127.0.0.1:", site.admin)).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	step(rotation[1] + nextRelay)
	stop()
	useKey("bot.pem")
	equal(t, "the old key", visit(), "unverified")
}
