package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// The clients of a front dial from these addresses, since 127.0.0.1 is the trusted proxy.
const crawlerLoopback, visitorLoopback = "127.0.0.2", "127.0.0.3"

// A front is a proxy with its config from docs/forward-auth.md, and the service and the application behind it.
type front struct {
	*rig         // the proxy's folder and ports; its client is a visitor
	service *rig // runs in this process
	crawler *http.Client
	bot     *testbot.Bot
	app     string
	site    string // the proxy's URL, which has a port
}

var frontProxies = map[string]func(f *front, edit func(string) string){
	"nginx": (*front).startNginx, "traefik": (*front).startTraefik, "caddy": (*front).startCaddy,
}

func asWritten(config string) string { return config }

// gated removes the line that the page tells a site with `require` to remove.
func gated(config string) string {
	return regexp.MustCompile(`(?m)^.*# Remove this line.*\n`).ReplaceAllString(config, "")
}

func newFront(t *testing.T) *front {
	withCatalog(t,
		verifier.Bot{Name: "googlebot", Operator: "google", Purpose: "search", UserAgents: []string{"Googlebot"}, Addresses: []string{crawlerLoopback}},
		verifier.Bot{Name: "gptbot", Purpose: "training", UserAgents: []string{"GPTBot"}, Addresses: []string{"192.0.2.0/24"}})
	dns := testbot.NewDNS()
	t.Cleanup(dns.Close)
	f := &front{rig: newRig(t), service: newRig(t), bot: newBot(t), app: upstream(t, reportRequest)}
	f.site = fmt.Sprint("https://example.com:", f.https)
	f.client, f.crawler = f.clientAt(visitorLoopback), f.clientAt(crawlerLoopback)
	f.service.keystoreOpts = "resolvers " + dns.Addr
	f.service.write("robots.txt", []byte("User-agent: *\nDisallow: /private\n"))
	return f
}

func (f *front) clientAt(address string) *http.Client {
	local := &net.TCPAddr{IP: net.ParseIP(address)}
	probe, err := net.ListenTCP("tcp", local)
	if err != nil {
		testenv.Missing(f.t, "the loopback address "+address)
	}
	probe.Close()
	transport := new(http.Transport)
	client := f.newClient(transport)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return (&net.Dialer{LocalAddr: local}).DialContext(ctx, network, "127.0.0.1:"+port)
	}
	return client
}

// config returns the code block under a heading of the page, with the test's ports and paths.
func (f *front) config(heading string) string {
	page := readText(repository + "/docs/forward-auth.md")
	block := regexp.MustCompile("(?s)\n## " + heading + "\n.*?```\\w+\n(.*?)```").FindStringSubmatch(page)[1]
	return strings.NewReplacer(
		":9000", fmt.Sprint(":", f.service.http), ":9001", fmt.Sprint(":", testbot.FreePort()), "127.0.0.1:8080", f.app,
		"listen 443", fmt.Sprint("listen 127.0.0.1:", f.https), "/var/www/html", f.dir+"/html", "robots robots.txt", "robots DIR/robots.txt",
		"/etc/ssl/example.com.pem", f.dir+"/site.pem", "/etc/ssl/example.com.key", f.dir+"/site.pem",
	).Replace(block)
}

// cutGlobalOptions splits a Caddyfile, so that a rig can add its own global options.
func cutGlobalOptions(caddyfile string) (options, sites string) {
	options, sites, _ = strings.Cut(strings.TrimPrefix(caddyfile, "{"), "\n}\n")
	return options, sites
}

// startService loads the page's service. It also serves a.test, trusts the test's bot, and has
// further options. The page's limit is overridden, as the tests are faster than it.
func (f *front) startService(options string) {
	f.t.Helper()
	global, site := cutGlobalOptions(f.config("The service"))
	f.service.global = global
	f.service.load("%s", strings.Replace(site, "authority example.com\n", "authority example.com a.test\nagent partner "+f.bot.URL+"\n"+options+"\nlimit * 1000/s\n", 1))
}

func (f *front) startNginx(edit func(string) string) {
	var temporary strings.Builder
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		fmt.Fprintf(&temporary, "%s_temp_path %[1]s;\n", kind)
	}
	config := f.write("nginx.conf", fmt.Appendf(nil, "daemon off;\nmaster_process off;\npid nginx.pid;\nerror_log stderr;\nevents {}\nhttp {\naccess_log off;\n%s%s}\n",
		&temporary, edit(f.config("nginx"))))
	f.startProgram("nginx", "-p", f.dir, "-e", "stderr", "-c", config)
}

func (f *front) startTraefik(edit func(string) string) {
	f.startProgram("traefik", "--global.checknewversion=false", "--global.sendanonymoususage=false",
		fmt.Sprint("--entrypoints.websecure.address=127.0.0.1:", f.https), "--providers.file.filename="+f.write("routes.yml", []byte(edit(f.config("Traefik")))))
	eventually(f.t, "Traefik has its certificate and routes", func() bool {
		resp, err := f.client.Do(get(f.site))
		return err == nil && resp.Body.Close() == nil && resp.StatusCode != http.StatusNotFound
	})
}

func (f *front) startCaddy(edit func(string) string) {
	var sites string
	f.global, sites = cutGlobalOptions(edit(f.config("Caddy")))
	f.spawn(strings.Replace(sites, "example.com {", "example.com {\nimport tls", 1))
}

func (f *front) startProgram(name string, args ...string) {
	var output strings.Builder
	cmd := exec.CommandContext(f.t.Context(), testenv.Program(f.t, name), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = f.dir, &output, &output
	if err := cmd.Start(); err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() {
		if _ = cmd.Wait(); f.t.Failed() {
			f.t.Log(output.String())
		}
	})
	if err := testbot.AwaitPort(f.https); err != nil {
		f.t.Fatal(err)
	}
}

// page saves a file that nginx serves itself.
func (f *front) page(name, text string) {
	equal(f.t, "making the root", os.MkdirAll(f.dir+"/html/folder", 0o700), nil)
	f.write("html/"+name, []byte(text))
}

// received is a request as the application saw it.
type received struct {
	Method, Target string
	Header         http.Header
	BodyBytes      int64
}

// reportRequest is the application. It lets every cache store its answers, and echoes on a WebSocket.
func reportRequest(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "websocket" {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
		return
	}
	size, _ := io.Copy(io.Discard, r.Body)
	w.Header().Set("Cache-Control", "public, max-age=600")
	w.Header().Set("CDN-Cache-Control", "max-age=600")
	_ = json.NewEncoder(w).Encode(received{r.Method, r.RequestURI, r.Header, size})
}

func (f *front) received(got reply) (seen received) {
	f.t.Helper()
	if err := json.Unmarshal([]byte(got.body), &seen); err != nil {
		f.t.Errorf("the application did not answer: status %d, body %q", got.status, got.body)
	}
	return seen
}

// identity lists every header that an application might take for an identity header.
func (seen received) identity() string {
	header := http.Header{}
	for name, values := range seen.Header {
		if regexp.MustCompile(`(?i)^x.bot.`).MatchString(name) {
			header[name] = values
		}
	}
	return fmt.Sprint(header)
}

// status returns the X-Bot-Status that the application gets with a visitor's request.
func (f *front) status(req *http.Request) string {
	f.t.Helper()
	return f.received(f.do(req)).Header.Get("X-Bot-Status")
}

// signed returns a request whose signature covers all of its target.
func (f *front) signed(method, target string, body io.Reader, header ...string) *http.Request {
	return f.bot.Signature().Cover("@method", "@path", "@query", "@target-uri").Apply(request(method, f.site+target, body, header...))
}

// raw sends a request line and a Host header as they are, which net/http would not.
func (f *front) raw(line, host string, header http.Header) reply {
	f.t.Helper()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: ca.Pool(), ServerName: "example.com"}}
	conn := testbot.Must(dialer.DialContext(f.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", f.https)))
	defer conn.Close()
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\n", line, host)
	for name, values := range header {
		fmt.Fprintf(conn, "%s: %s\r\n", name, values[0])
	}
	fmt.Fprint(conn, "\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		f.t.Fatal(err)
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(testbot.Must(io.ReadAll(resp.Body)))}
}
