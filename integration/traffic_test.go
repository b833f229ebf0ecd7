package integration

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// knownTraffic is a Caddy behind a trusted proxy that has answered one of each kind of request.
type knownTraffic struct {
	*rig
	partner   *testbot.Bot
	config    string
	accessLog string
	// cases names the lines of the access log.
	cases []string
}

const knownTrafficSites = `
(bots) {
	agent partner %s
	agent searcher {
		purpose search
		user_agent Searcher
		addresses %s/list
		reverse_dns searcher.example
	}
	agent trainer {
		purpose training
		user_agent Trainer
		addresses 198.51.100.0/24
	}
	agent talker {
		user_agent Talker
	}
}
(logged) {
	import tls
	log {
		output file DIR/access.log
	}
}
https://a.test {
	import logged
	web_bot_auth {
		import bots
		block impostors purpose=training
		robots DIR/robots.txt
		limit talker 2/1d
	}
	respond 0123456789
}
https://b.test {
	import logged
	web_bot_auth {
		import bots
		block trainer
		observe
	}
	handle_path /api/* {
		web_bot_auth /orders {
			import bots
			require partner
		}
		respond 0123456789
	}
	respond 0123456789
}
http://auth.test {
	log {
		output file DIR/access.log
	}
	web_bot_auth {
		import bots
		forward_auth
		authority example.com
		block trainer
	}
}`

func sendKnownTraffic(t *testing.T) *knownTraffic {
	r, partner, lists, dns := newRig(t), newBot(t), newBot(t), testbot.NewDNS()
	t.Cleanup(dns.Close)
	lists.Publish("192.0.2.0/24\n", "Content-Type", "text/plain")
	dns.PTR("203.0.113.5", "crawl.searcher.example")
	dns.Host("crawl.searcher.example", "203.0.113.5")
	r.global, r.keystoreOpts = trustLoopback, "resolvers "+dns.Addr
	r.write("robots.txt", []byte("User-agent: *\nDisallow: /private\n"))
	sites := fmt.Sprintf(knownTrafficSites, partner.URL, lists.URL)
	r.load("%s", sites)
	k := &knownTraffic{rig: r, partner: partner, config: r.write("Caddyfile", r.caddyfile(sites)), accessLog: filepath.Join(r.dir, "access.log")}

	from := func(client, userAgent, url string) *http.Request {
		return get(url, "X-Forwarded-For", client, "User-Agent", userAgent)
	}
	signed := func(s *testbot.Signature, url string) *http.Request { return s.Apply(from("203.0.113.1", "Go", url)) }
	asked := func(req *http.Request) *http.Request {
		subrequest := get("http://auth.test/", "X-Forwarded-Method", "GET", "X-Forwarded-Proto", "https", "X-Forwarded-Host", req.URL.Host, "X-Forwarded-Uri", req.URL.RequestURI())
		maps.Copy(subrequest.Header, req.Header)
		return subrequest
	}
	const page, orders = "https://a.test/page", "https://b.test/api/orders"
	spent := partner.Signature()
	for _, c := range []struct {
		name   string
		req    *http.Request
		status int
	}{
		{"person", from("203.0.113.2", "Mozilla/5.0", page), 200},
		{"signed", signed(spent, page), 200},
		{"replayed", spent.Apply(from("203.0.113.3", "Go", page)), 200},
		{"forged", signed(forged(partner), page+"?token=secret"), 200},
		{"unlisted", signed(testbot.NewSignature(partner.Key, `"https://stranger.example/k"`), page), 200},
		{"untagged", signed(partner.Signature().Without("tag"), page), 200},
		{"by address", from("192.0.2.7", "Searcher/1.0", page), 200},
		{"by DNS", from("203.0.113.5", "Searcher/1.0", page), 200},
		{"fake", from("203.0.113.66", "Searcher/1.0", "https://a.test/.env"), 403},
		{"unknown client", from("10.0.0.1", "Searcher/1.0", page), 200},
		{"disallowed", from("192.0.2.7", "Searcher/1.0", "https://a.test/private/1"), 403},
		{"blocked", from("198.51.100.1", "Trainer/1.0", page), 403},
		{"observed", from("198.51.100.1", "Trainer/1.0", "https://b.test/page"), 200},
		{"claiming", from("203.0.113.4", "Talker/1.0", page), 200},
		{"claiming again", from("203.0.113.4", "Talker/1.0", page), 200},
		{"limited", from("203.0.113.4", "Talker/1.0", page), 429},
		{"admitted", signed(partner.Signature(), orders), 200},
		{"required", from("192.0.2.7", "Searcher/1.0", orders), 403},
		{"person, required", from("203.0.113.2", "Mozilla/5.0", orders), 403},
		{"asked, signed", asked(signed(partner.Signature().Cover("@path"), "https://example.com/page")), 200},
		{"asked, blocked", asked(from("198.51.100.1", "Trainer/1.0", "https://example.com/page")), 403},
	} {
		equal(t, c.name, r.do(c.req).status, c.status)
		k.cases = append(k.cases, c.name)
		eventually(t, c.name+" is logged", func() bool { return strings.Count(readText(k.accessLog), "\n") == len(k.cases) })
	}
	return k
}

// lines returns the access log's lines by their case.
func (k *knownTraffic) lines() map[string]string {
	lines := map[string]string{}
	for i, line := range strings.Split(strings.TrimSpace(readText(k.accessLog)), "\n") {
		lines[k.cases[i]] = line
	}
	return lines
}

// tool runs a subcommand that needs no server, and returns its standard output.
func (r *rig) tool(stdin string, args ...string) (output string, succeeded bool) {
	var stderr strings.Builder
	cmd := caddyCommand(r.t, append([]string{"web-bot-auth"}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if len(stdout) == 0 {
		return stderr.String(), err == nil
	}
	return string(stdout), err == nil
}

func TestReportCountsKnownTraffic(t *testing.T) {
	k := sendKnownTraffic(t)
	type topList struct {
		Top []struct {
			Value    string
			Requests int
		}
	}
	type counts struct {
		Name                                                                string
		Requests, Verified, Impostors, Unproved, Refused, Disallowed, Bytes int
		WouldRefuse                                                         int `json:"would_refuse"`
		Proofs, Statuses, Failures                                          map[string]int
	}
	var report struct {
		Requests, Bytes int
		Bots            []counts
		Others          counts  `json:"other_clients"`
		Impostors       topList `json:"impostor_addresses"`
		ImpostorPaths   topList `json:"impostor_paths"`
		Signers         topList `json:"unlisted_signers"`
	}
	output, _ := k.tool("", "report", "--json", k.accessLog)
	equal(t, "JSON error", json.Unmarshal([]byte(output), &report), nil)

	type n = map[string]int
	want := map[string]counts{
		"partner": {
			Requests: 6, Verified: 3, Unproved: 3, Bytes: 50,
			Proofs: n{"signature": 3}, Statuses: n{"200": 6}, Failures: n{"bad_signature": 1, "replayed": 1, "untagged": 1},
		},
		"searcher": {
			Requests: 6, Verified: 4, Impostors: 1, Unproved: 1, Refused: 3, Disallowed: 1, Bytes: 30,
			Proofs: n{"address": 3, "dns": 1}, Statuses: n{"200": 3, "403": 3}, Failures: n{"impostor": 1, "unknown_client": 1},
		},
		"trainer":            {Requests: 3, Verified: 3, Refused: 2, WouldRefuse: 1, Bytes: 10, Proofs: n{"address": 3}, Statuses: n{"200": 1, "403": 2}},
		"talker":             {Requests: 3, Unproved: 3, Refused: 1, Bytes: 20, Statuses: n{"200": 2, "429": 1}, Failures: n{"unverifiable": 3}},
		"(unlisted signers)": {Requests: 1, Unproved: 1, Bytes: 10, Statuses: n{"200": 1}, Failures: n{"unknown_agent": 1}},
	}
	equal(t, "bots", len(report.Bots), len(want))
	for _, got := range report.Bots {
		bot := want[got.Name]
		bot.Name = got.Name
		equal(t, got.Name, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", bot))
	}
	equal(t, "all requests and bytes", [2]int{report.Requests, report.Bytes}, [2]int{21, 130})
	equal(t, "other clients, and those refused", [2]int{report.Others.Requests, report.Others.Refused}, [2]int{1, 1})
	equal(t, "impostors", fmt.Sprint(report.Impostors.Top, report.ImpostorPaths.Top), "[{203.0.113.66 1}] [{/.env 1}]")
	equal(t, "unlisted signers", fmt.Sprint(report.Signers.Top), "[{https://stranger.example/k 1}]")

	table, _ := k.tool(readText(k.accessLog), "report")
	contains(t, table, "19 of 21 requests", "Disallow: /private", "block purpose=training", "limit talker 2/1d", "require partner")
	explainLacks(t, table, "no verdict")
}

// decision is what the log object and the output of explain have in common.
type decision struct {
	Status, Reason, Name, Claimed, Method, Action, Rule, Client string
	Refused                                                     bool
}

// explainLine returns the decision and the notes.
func (r *rig) explainLine(line string, flags ...string) (decision, string) {
	r.t.Helper()
	var got struct {
		decision
		Notes []string
	}
	output, succeeded := r.tool(line, append([]string{"explain", "--json"}, flags...)...)
	if err := json.Unmarshal([]byte(output), &got); err != nil {
		r.t.Errorf("%v in %s", err, output)
	}
	equal(r.t, "success", succeeded, got.Status == "verified" && !got.Refused)
	return got.decision, strings.Join(got.Notes, "\n")
}

var logObject = regexp.MustCompile(`,"web_bot_auth":(\{[^}]*\})`)

func TestExplainAgreesWithTheServer(t *testing.T) {
	k := sendKnownTraffic(t)
	lines := k.lines()
	logged := func(name string) decision {
		d := decision{Status: "unsigned", Client: "203.0.113.2"}
		if object := logObject.FindStringSubmatch(lines[name]); object != nil {
			equal(t, "JSON error", json.Unmarshal([]byte(object[1]), &d), nil)
		}
		return d
	}
	// Only the server knows its nonces and budgets. For the rest, explain may not copy from the log.
	serverOnly := map[string]string{"replayed": "which nonces were spent", "limited": "its budgets"}
	for name, line := range lines {
		if serverOnly[name] == "" {
			line = logObject.ReplaceAllString(line, "")
		}
		got, notes := k.explainLine(line, "--config", k.config)
		equal(t, name, got, logged(name))
		contains(t, notes, serverOnly[name])
	}

	withoutSignature := regexp.MustCompile(`"Signature":\["[^"]*"\]`)
	for _, name := range []string{"admitted", "forged"} {
		got, notes := k.explainLine(withoutSignature.ReplaceAllString(lines[name], `"X-Other":[""]`), "--config", k.config)
		equal(t, name+", without its Signature", got, logged(name))
		contains(t, notes, "The log has no Signature header")
	}

	got, notes := k.explainLine(lines["fake"])
	equal(t, "without a config", got, logged("fake"))
	contains(t, notes, "The verdict is the log's")

	changed := k.write("changed.txt", []byte(strings.Replace(readText(k.config), "block impostors purpose=training", "", 1)))
	got, notes = k.explainLine(lines["blocked"], "--config", changed, "--adapter", "caddyfile")
	equal(t, "the rule after a change", got.Rule, "")
	contains(t, notes, `another outcome: verified, with the rule "block purpose=training"`)

	text, _ := k.tool(lines["fake"], "explain", "--config", k.write("caddy.json", testbot.Must(adapt([]byte(readText(k.config))))))
	contains(t, text, "Claims:  searcher", "Reason:  impostor", `"block impostors" refuses it with 403`, "Source:  reverse_dns searcher.example")

	const raw = "GET /page HTTP/1.1\nHost: a.test\nUser-Agent: Searcher/1.0\n"
	got, _ = k.explainLine(raw, "--config", k.config, "--client", "192.0.2.7")
	equal(t, "a raw request", got, logged("by address"))
	got, _ = k.explainLine(raw+"X-Forwarded-For: 192.0.2.7\n", "--config", k.config, "--client", "203.0.113.66")
	equal(t, "a forwarded address from no trusted proxy", got.Reason, "unknown_client")
	text, _ = k.tool("GET / HTTP/1.1\nHost: other.test\n", "explain", "--config", k.config)
	contains(t, text, "reaches no web_bot_auth handler")
}

func TestExplainLeavesTheServerAlone(t *testing.T) {
	r, bot, upstream, redis := newRig(t), newBot(t), newBot(t), testenv.StartRedis(t)
	r.keystoreOpts = "replay_store " + redis.URL()
	sites := fmt.Sprintf(`https://a.test {
		tls internal
		log {
			output file DIR/access.log
		}
		web_bot_auth {
			agent bot %s
			nonce required
		}
		reverse_proxy %s {
			health_uri /health
			transport http {
				tls_trust_pool file DIR/ca.pem
			}
		}
	}`, bot.URL, upstream.URL)
	config := r.write("Caddyfile", r.caddyfile(sites))
	scratch := filepath.Join(r.dir, "tmp")
	equal(t, "mkdir", os.Mkdir(scratch, 0o700), nil)
	t.Setenv("TMPDIR", scratch)
	t.Setenv("XDG_DATA_HOME", r.dataHome())
	files := func() (paths string) {
		equal(t, "walking", filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, err error) error {
			paths += path + "\n"
			return err
		}), nil)
		return paths
	}
	before, signature := files(), bot.Signature().Valid(-2*time.Hour, time.Hour)
	for at, s := range map[int64]*testbot.Signature{time.Now().Unix(): signature, 1001: bot.Signature().Raw("created", "1000").Raw("expires", "1060")} {
		var raw strings.Builder
		equal(t, "writing", s.Apply(home()).Write(&raw), nil)
		got, _ := r.explainLine(raw.String(), "--config", config, "--at", fmt.Sprint(at))
		equal(t, "status", got.Status, "verified")
	}
	equal(t, "files", files(), before)
	equal(t, "requests to the upstream", upstream.Fetches.Load(), 0)

	r.serve("agent bot %s\nnonce required", bot.URL)
	r.expect("verified", signature.Apply(home()))
}

func TestExplainLeavesTLSAlone(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	var asked atomic.Int32
	outside := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer outside.Close()
	leaf := ca.Issue(&x509.Certificate{DNSNames: []string{"a.test"}, OCSPServer: []string{outside.URL}})
	r.write("stapled.pem", append(testbot.Bundle(leaf), ca.PEM()...))
	// Only the certificate makes a.test this site's host. Caddy reads the names of fields in any letter case.
	config := r.write("caddy.json", []byte(strings.NewReplacer("DIR", r.dir, "OUTSIDE", outside.Listener.Addr().String(), "BOT", bot.URL).Replace(`{"apps": {
		"web_bot_auth": {"ca_file": "DIR/ca.pem"},
		"tls": {"certificates": {"load_files": [{"certificate": "DIR/stapled.pem", "key": "DIR/stapled.pem"}]}},
		"http": {"servers": {"site": {
			"listen": [":443"],
			"tls_connection_policies": [{
				"insecure_secrets_log": "DIR/secrets.log",
				"client_authentication": {"ca": {"provider": "http", "endpoints": ["http://OUTSIDE"]}}
			}],
			"routes": [{"Handle": [
				{"handler": "web_bot_auth", "agents": [{"name": "bot", "url": "BOT"}]},
				{"handler": "reverse_proxy", "upstreams": [{"dial": "OUTSIDE"}]}
			]}]
		}}}
	}}`)))
	var raw strings.Builder
	equal(t, "writing", bot.Signature().Apply(home()).Write(&raw), nil)
	got, _ := r.explainLine(raw.String(), "--config", config)
	equal(t, "status", got.Status, "verified")
	equal(t, "requests to the OCSP responder, the trust pool and the upstream", asked.Load(), 0)
	_, err := os.Stat(filepath.Join(r.dir, "secrets.log"))
	equal(t, "the log of secrets is absent", os.IsNotExist(err), true)
}

func TestStatusOfKnownTraffic(t *testing.T) {
	k := sendKnownTraffic(t)
	k.do(get("https://a.test/\u009b2J", "X-Forwarded-For", "203.0.113.66", "User-Agent", "Searcher"))
	show := func(args ...string) string {
		output, _ := k.adminCommand(append([]string{"status"}, args...)...)
		return regexp.MustCompile(` +`).ReplaceAllString(output, " ")
	}
	contains(t, show(), "\nsearcher addresses,reverse_dns fresh for ", " - impostor=2 unknown_client=1 verified=4\n",
		"\ntalker user_agent pinned - unverifiable=3\n", "\nmemory ok 3 of ", "the fullest share is that of partner")
	contains(t, show("searcher"), "Verified by: address=3 dns=1", "Actions: blocked=2 disallowed=1", "/list (ranges: 1)", "user_agent pinned Searcher",
		" impostor 203.0.113.66 a.test/.env\n the address is not one of the bot's", " unknown_client 10.0.0.1 a.test/page", "a.test/%C2%9B2J")
	contains(t, show("trainer"), "Actions: blocked=2 would_be_blocked=1")
	partner := show("partner") + show("partner", "--json")
	contains(t, partner, "key "+k.partner.Key.Thumbprint, " bad_signature 203.0.113.1 a.test/page\n", `"reason": "replayed"`)
	explainLacks(t, partner, "secret", "searcher")
	contains(t, show("nobody"), "no bot named")
	equal(t, "entries in agents, which are only those with keys", len(k.status().Agents), 1)
}
