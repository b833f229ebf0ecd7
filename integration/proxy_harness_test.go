package integration

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// signingProxy is the proxy command, running as a process of its own.
type signingProxy struct {
	*rig
	cmd           *exec.Cmd
	address, root string
	instructions  string // What it printed at start.
}

// proxyCommand returns a proxy for bot that keeps its files in the rig's folder, and trusts the rig's sites.
func proxyCommand(r *rig, bot *testbot.Bot, flags ...string) *exec.Cmd {
	cmd := caddyCommand(r.t, append([]string{
		"web-bot-auth", "proxy", "--key", r.write("bot.pem", bot.Key.PrivatePEM()), "--agent", bot.URL, "--listen", "127.0.0.1:0", "--ca-file", "ca.pem",
	}, flags...)...)
	cmd.Dir, cmd.Env = r.dir, []string{asCaddy + "=1", "HOME=" + r.dir}
	return cmd
}

// startProxy runs cmd until the test ends.
func startProxy(r *rig, cmd *exec.Cmd) *signingProxy {
	r.t.Helper()
	output := testbot.Must(os.CreateTemp(r.dir, "proxy-*.log"))
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		_ = cmd.Wait() // The test's context has killed it.
		if r.t.Failed() {
			r.t.Log(readText(output.Name()))
		}
	})
	started := regexp.MustCompile(`(?s)listens on (\S+) .*root certificate, (.*?)\.\n.*Chromium:\n.*\n`)
	var match []string
	eventually(r.t, "the proxy starts", func() bool {
		match = started.FindStringSubmatch(readText(output.Name()))
		return match != nil
	})
	return &signingProxy{rig: r, cmd: cmd, address: match[1], root: match[2], instructions: match[0]}
}

// stop ends the proxy as a service manager does.
func (p *signingProxy) stop() {
	equal(p.t, "signal", p.cmd.Process.Signal(syscall.SIGTERM), nil)
	equal(p.t, "the proxy's exit", p.cmd.Wait(), nil)
}

// goClient returns a client that sends everything through the proxy.
func (p *signingProxy) goClient(http2 bool) *http.Client {
	transport := &http.Transport{
		Proxy:             http.ProxyURL(&url.URL{Scheme: "http", Host: p.address}),
		TLSClientConfig:   &tls.Config{RootCAs: testbot.Must(pemcerts.Parse(testbot.Must(os.ReadFile(p.root))))},
		ForceAttemptHTTP2: http2,
	}
	p.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 10 * time.Minute}
}

// printed returns the command that the proxy printed for a client, with args in place of its example URL.
func (p *signingProxy) printed(client, program, args string) *exec.Cmd {
	p.t.Helper()
	testenv.Program(p.t, program)
	match := regexp.MustCompile(`(?m)^` + client + `.*:\n  (.*?)( https://example.com/)?$`).FindStringSubmatch(p.instructions)
	if match == nil || strings.Contains(match[1], "example.com") {
		p.t.Fatalf("no command for %s in:\n%s", client, p.instructions)
	}
	cmd := exec.CommandContext(p.t.Context(), testenv.Program(p.t, "sh"), "-c", "exec env "+match[1]+" "+args)
	cmd.Dir, cmd.Env = filepath.Join("testdata", "proxy"), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.dir, "TMPDIR=" + p.dir}
	return cmd
}

// secureSite returns the URL of an HTTPS server that speaks HTTP/2 or only HTTP/1.1.
func secureSite(t testing.TB, http2 bool, handler http.HandlerFunc) string {
	site := httptest.NewUnstartedServer(handler)
	site.EnableHTTP2, site.TLS = http2, &tls.Config{Certificates: []tls.Certificate{ca.Server("127.0.0.1")}}
	site.StartTLS()
	t.Cleanup(site.Close)
	return site.URL
}

// outputOf runs a client that must succeed.
func outputOf(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// procFile returns what Linux says of a process.
func procFile(t testing.TB, cmd *exec.Cmd, name string) string {
	text, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(cmd.Process.Pid), name))
	if err != nil {
		testenv.Missing(t, "/proc")
	}
	return string(text)
}
