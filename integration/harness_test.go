package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddy-web-bot-auth/webbotauth"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// repository is the folder of the main module.
const repository = ".."

// asCaddy makes the test binary act as the caddy command.
const asCaddy = "WEBBOTAUTH_TEST_AS_CADDY"

// ca certifies every test's directories and sites.
var ca = testbot.NewCA()

func TestMain(m *testing.M) {
	if os.Getenv(asCaddy) != "" {
		caddycmd.Main()
		return
	}
	home := testbot.Must(os.MkdirTemp("", "webbotauth"))
	os.Setenv("XDG_DATA_HOME", home)
	os.Setenv("XDG_CONFIG_HOME", home)
	code := m.Run()
	os.RemoveAll(home)
	os.Exit(code)
}

// rig is one Caddy with its own folder, ports, storage and log.
type rig struct {
	t                    testing.TB
	dir                  string
	http, https, admin   int
	client               *http.Client
	global, keystoreOpts string // further lines for the global block, and for its web_bot_auth block
	process              *exec.Cmd
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, dir: t.TempDir(), http: testbot.FreePort(), https: testbot.FreePort(), admin: testbot.FreePort()}
	r.write("ca.pem", ca.PEM())
	r.write("site.pem", testbot.Bundle(ca.Server("localhost", "127.0.0.1", "a.test", "b.test", "example.com")))
	r.client = r.newClient(&http.Transport{MaxIdleConnsPerHost: 128})
	return r
}

// newClient returns a client that finds every host name on loopback, and follows no redirect.
func (r *rig) newClient(transport *http.Transport) *http.Client {
	transport.TLSClientConfig = &tls.Config{RootCAs: ca.Pool()}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		switch port {
		case "80":
			port = fmt.Sprint(r.http)
		case "443":
			port = fmt.Sprint(r.https)
		}
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// dataHome is where Caddy saves its nonces at a stop. No rig sees those of another.
func (r *rig) dataHome() string { return filepath.Join(r.dir, "data") }

// write saves a file in the rig's folder and returns its path.
func (r *rig) write(name string, content []byte) string {
	path := filepath.Join(r.dir, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		r.t.Fatal(err)
	}
	return path
}

// globalOptions keep a Caddy on loopback and inside the rig's folder. Sites written as http://a.test
// and https://a.test get the rig's ports, where its client also sends 80 and 443.
func (r *rig) globalOptions() string {
	return fmt.Sprintf(`
	admin 127.0.0.1:%d
	persist_config off
	skip_install_trust
	local_certs
	auto_https disable_redirects
	default_bind 127.0.0.1
	http_port %d
	https_port %d
	grace_period 5s
	storage file_system %[4]s/storage
	log {
		output file %[4]s/caddy.log {
			roll_disabled
		}
		format json
	}
	%s
`, r.admin, r.http, r.https, r.dir, r.global)
}

// caddyfile completes sites. They may use DIR for the rig's folder, `import tls` for a certificate,
// and `import verdict` to answer with the placeholders.
func (r *rig) caddyfile(sites string) []byte {
	var placeholders []string
	for _, name := range textPlaceholders {
		placeholders = append(placeholders, fmt.Sprintf(`"%s":"{http.webbotauth.%[1]s}"`, name))
	}
	text := "{" + r.globalOptions() + "web_bot_auth {\nca_file DIR/ca.pem\n" + r.keystoreOpts + "\n}\n}\n" +
		"(tls) {\ntls DIR/site.pem DIR/site.pem\n}\n" +
		"(verdict) {\nrespond `\\{\"verified\":{http.webbotauth.verified}," + strings.Join(placeholders, ",") + "\\}`\n}\n" + sites
	return []byte(strings.ReplaceAll(text, "DIR", r.dir))
}

func adapt(caddyfile []byte) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(caddyfile, map[string]any{"filename": "Caddyfile"})
	return config, err
}

// load starts Caddy in this process, or reloads it.
func (r *rig) load(format string, args ...any) {
	r.t.Helper()
	if err := r.tryLoad(fmt.Sprintf(format, args...)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) tryLoad(sites string) error {
	config, err := adapt(r.caddyfile(sites))
	if err != nil {
		return err
	}
	return r.loadJSON(config)
}

func (r *rig) loadJSON(config []byte) error {
	r.t.Setenv("XDG_DATA_HOME", r.dataHome())
	r.t.Cleanup(r.stop)
	r.client.CloseIdleConnections()
	old := acceptLoops()
	if err := caddy.Load(config, true); err != nil {
		return err
	}
	// Caddy closes the old listeners in the background, and until then they take connections.
	eventually(r.t, "the old config stops listening", func() bool {
		return !slices.ContainsFunc(acceptLoops(), func(id string) bool { return slices.Contains(old, id) })
	})
	return nil
}

// acceptLoops returns the IDs of the goroutines in which Caddy accepts connections.
func acceptLoops() (ids []string) {
	for stack := range strings.SplitSeq(allStacks(), "\n\n") {
		if strings.Contains(stack, "net/http.(*Server).Serve(") && strings.Contains(stack, "created by github.com/caddyserver/") {
			ids = append(ids, strings.Fields(stack)[1])
		}
	}
	return ids
}

// serve loads one site, https://a.test, that answers with the verdict of a handler with these options.
func (r *rig) serve(format string, args ...any) {
	r.t.Helper()
	r.load("%s", verdictSite(fmt.Sprintf(format, args...)))
}

func verdictSite(options string) string {
	return "https://a.test {\nimport tls\nweb_bot_auth {\n" + options + "\n}\nimport verdict\n}\n"
}

// stop ends the Caddy in this process, and with it everything that a reload would keep.
func (r *rig) stop() {
	r.client.CloseIdleConnections()
	if err := caddy.Stop(); err != nil {
		r.t.Error(err)
	}
	awaitIdleFetcher()
}

// caddyCommand returns the test binary as the caddy command.
func caddyCommand(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), testbot.Must(os.Executable()), args...)
	cmd.Env = append(os.Environ(), asCaddy+"=1")
	return cmd
}

// spawn starts Caddy as a process of its own.
func (r *rig) spawn(sites string) {
	r.t.Helper()
	r.run(caddyCommand(r.t, "run", "--config", r.write("Caddyfile", r.caddyfile(sites))))
}

// run starts a caddy command, and waits until it has loaded its config.
func (r *rig) run(cmd *exec.Cmd) {
	r.t.Helper()
	const ready = "serving initial configuration"
	before := r.logCount(ready)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Env = append(cmd.Environ(), "XDG_DATA_HOME="+r.dataHome(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.process = cmd
	r.t.Cleanup(func() {
		if r.kill(); r.t.Failed() {
			r.t.Log(output.String())
		}
	})
	eventually(r.t, "Caddy starts", func() bool { return r.logCount(ready) > before })
}

// kill ends the process as kill -9 does.
func (r *rig) kill() {
	if r.process != nil {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
		r.process = nil
	}
}

// shutDown stops the process gracefully, and waits until it has ended.
func (r *rig) shutDown() {
	r.t.Helper()
	r.client.CloseIdleConnections()
	process := r.process.Process
	if process.Signal(syscall.SIGTERM) != nil { // Windows has no such signal.
		_, _ = r.tryAdmin("POST", "/stop", nil)
	}
	defer time.AfterFunc(30*time.Second, func() { _ = process.Kill() }).Stop()
	equal(r.t, "the error of Caddy's exit", r.process.Wait(), nil)
	r.process = nil
}

func (r *rig) log() string {
	text, _ := os.ReadFile(filepath.Join(r.dir, "caddy.log"))
	return string(text)
}

func (r *rig) logCount(text string) int { return strings.Count(r.log(), text) }

// request returns a request to url, with pairs of header names and values.
func request(method, url string, body io.Reader, header ...string) *http.Request {
	req := testbot.Must(http.NewRequestWithContext(context.Background(), method, url, body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	return req
}

func get(url string, header ...string) *http.Request {
	return request(http.MethodGet, url, nil, header...)
}

// home is a GET of the site that serve loads.
func home(header ...string) *http.Request { return get("https://a.test/", header...) }

// reply is a response that has been read.
type reply struct {
	status int
	header http.Header
	body   string
}

// do may be called from any goroutine. A failed request fails the test and gives an empty reply.
func (r *rig) do(req *http.Request) reply {
	r.t.Helper()
	return r.doWith(r.client, req)
}

func (r *rig) doWith(client *http.Client, req *http.Request) reply {
	r.t.Helper()
	resp, err := client.Do(req)
	if err != nil {
		r.t.Error(err)
		return reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		r.t.Error(err)
	}
	return reply{resp.StatusCode, resp.Header, string(body)}
}

// textPlaceholders are all under http.webbotauth but verified, which is a boolean.
var textPlaceholders = strings.Fields("status reason name agent domain keyid operator purpose use method claimed action")

// placeholders is the answer of `import verdict`.
type placeholders struct {
	Verified                                                                   bool
	Status, Reason, Name, Agent, Domain, KeyID, Operator, Purpose, Use, Method string
	Claimed, Action                                                            string
}

// outcome is the reason if there is one, and else the status.
func (p placeholders) outcome() string {
	if p.Reason != "" {
		return p.Reason
	}
	return p.Status
}

func (r *rig) verdict(req *http.Request) placeholders {
	r.t.Helper()
	return r.decode(r.do(req))
}

func (r *rig) decode(got reply) (p placeholders) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(got.body), &p); err != nil {
		r.t.Errorf("status %d, body %q: %v", got.status, got.body, err)
	}
	return p
}

// expect checks the outcome of a request.
func (r *rig) expect(want string, req *http.Request) placeholders {
	r.t.Helper()
	got := r.verdict(req)
	if got.outcome() != want || got.Verified != (want == "verified") {
		r.t.Errorf("got %+v, want %s\nfor %s %s with %.600q", got, want, req.Method, req.URL, req.Header)
	}
	return got
}

func newBot(t testing.TB) *testbot.Bot {
	bot := testbot.NewBot(ca)
	t.Cleanup(bot.Close)
	return bot
}

// eventually waits for something that a background task brings about.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(45 * time.Second); !done(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// awaitIdleFetcher lets fetches end, as they may still write to a folder that is about to be removed.
func awaitIdleFetcher() {
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if !strings.Contains(allStacks(), "webbotauth/internal/fetch.") {
			return
		}
	}
}

func allStacks() string {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	return stacks.String()
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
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
