package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// slow marks a test that waits for real time to pass, or handles a great deal. It runs beside the others of its kind, with a
// Caddy process of its own.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("takes up to two minutes")
	}
	t.Parallel()
}

// try returns the verdict, unless a reload closed the connection first.
func (r *rig) try(req *http.Request) (got placeholders, answered bool) {
	resp, err := r.client.Do(req)
	if err != nil {
		return got, false
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return got, false
	}
	return r.decode(reply{status: resp.StatusCode, body: string(body)}), true
}

// traffic sends signed requests without pause until the returned function is called, and expects
// each to verify.
func (r *rig) traffic(sign func() *testbot.Signature) (stop func() int64) {
	var stopped atomic.Bool
	var answered atomic.Int64
	var senders sync.WaitGroup
	for range 2 {
		senders.Go(func() {
			for !stopped.Load() {
				// A POST, because net/http would send a GET again by itself, with the same nonce.
				got, ok := r.try(sign().Apply(request("POST", "https://a.test/", nil)))
				if !ok {
					continue
				}
				if !got.Verified {
					r.t.Errorf("a valid request got %+v", got)
					return
				}
				answered.Add(1)
				time.Sleep(time.Millisecond)
			}
		})
	}
	return func() int64 {
		stopped.Store(true)
		senders.Wait()
		r.client.CloseIdleConnections()
		return answered.Load()
	}
}

func TestRotationOutageAndReloads(t *testing.T) {
	r, bot, next := newRig(t), newBot(t), testbot.NewKey()
	r.keystoreOpts = "fetch_timeout 5m"
	var key atomic.Pointer[testbot.Key]
	key.Store(bot.Key)
	reload := func(times int) {
		for range times {
			r.serve("agent bot %s", bot.URL)
		}
	}
	reload(3)
	r.warm(bot)
	goroutines, heap, tables := runtime.NumGoroutine(), testenv.LiveHeap(), r.metric("table_bytes")
	stop := r.traffic(func() *testbot.Signature { return testbot.NewSignature(key.Load(), `"`+bot.URL+`"`) })

	reload(25)
	bot.Publish(testbot.Set(bot.Key.JWK(), next.JWK()))
	r.refresh("bot")
	key.Store(next)
	reload(25)
	bot.Fail()
	r.refresh("bot")
	reload(25)

	// While a fetch hangs, a request that waited for the network would never be answered.
	release := make(chan struct{})
	before := bot.Fetches.Load()
	bot.Handle(func(w http.ResponseWriter, _ *http.Request) {
		<-release
		fmt.Fprint(w, testbot.Set(next.JWK()))
	})
	eventually(t, "the retry starts", func() bool { return bot.Fetches.Load() > before })
	reload(25)
	r.expect("verified", testbot.NewSignature(next, `"`+bot.URL+`"`).Apply(home()))
	if answered := stop(); answered < 20 {
		t.Errorf("only %d requests were answered", answered)
	}
	close(release)

	eventually(t, "the directory recovers", func() bool { return r.status().Agents[0].LastError == "" })
	r.expect("unknown_key", bot.Signature().Apply(home()))
	equal(t, "lines on failing", r.logCount("directory is failing"), 1)
	eventually(t, "goroutines return to their baseline", func() bool { return runtime.NumGoroutine() <= goroutines+4 })
	if grown := testenv.LiveHeap() - heap - int64(r.metric("table_bytes")-tables); grown > 4<<20 {
		t.Errorf("the heap grew by %d KiB", grown>>10)
	}
}

// TestKeyChangesInRealTime takes a minute, the shortest time for which a key set is fresh.
func TestKeyChangesInRealTime(t *testing.T) {
	slow(t)
	r, replacing, removing, next := newRig(t), newBot(t), newBot(t), testbot.NewKey()
	kept := testbot.NewKey()
	removing.Publish(testbot.Set(removing.Key.JWK(), kept.JWK()), "Cache-Control", "no-store")
	r.spawn(verdictSite("agent replacing " + replacing.URL + "\nagent removing " + removing.URL))
	r.warm(removing)
	expiry := time.Now().Add(time.Minute)
	removing.Publish(testbot.Set(kept.JWK()), "Cache-Control", "no-store")
	stop := r.traffic(func() *testbot.Signature {
		time.Sleep(50 * time.Millisecond)
		return testbot.NewSignature(kept, `"`+removing.URL+`"`)
	})

	// The worst case: an unknown keyid has just used up the refetch when the key is replaced.
	signNext := func() *http.Request { return testbot.NewSignature(next, `"`+replacing.URL+`"`).Apply(home()) }
	r.expect("unknown_key", signNext())
	replacing.Publish(testbot.Set(next.JWK()))
	fetches := replacing.Fetches.Load()
	r.expect("unknown_key", signNext())
	time.Sleep(30 * time.Second)
	r.expect("verified", signNext())
	r.expect("unknown_key", replacing.Signature().Apply(home()))
	equal(t, "further fetches", replacing.Fetches.Load()-fetches, 1)

	time.Sleep(time.Until(expiry))
	stop()
	equal(t, "fetches, the second ahead of expiry", removing.Fetches.Load(), 2)
	r.expect("unknown_key", removing.Signature().Apply(home()))
}

func (r *rig) storedFiles() []string {
	return testbot.Must(filepath.Glob(filepath.Join(r.dir, "storage", "web_bot_auth", "*", "*.json")))
}

func TestRestartDuringAnOutage(t *testing.T) {
	r, bot, listed, list := newRig(t), newBot(t), newBot(t), newBot(t)
	list.Publish(listed.URL)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	site := verdictSite("agent bot " + bot.URL + "\nregistry " + list.URL + "/list")
	r.spawn(site)
	eventually(t, "the configured agent and registry are fetched with no request", func() bool { return len(r.storedFiles()) == 2 })
	r.warm(listed)
	eventually(t, "all is stored", func() bool { return len(r.storedFiles()) == 3 })
	r.kill()

	for _, down := range []*testbot.Bot{bot, listed, list} {
		down.Fail()
	}
	r.spawn(site)
	r.warm(bot)
	r.warm(listed)
}

func TestDamagedStorageIsRefetched(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	r.stop()
	path := r.storedFiles()[0]
	good := testbot.Must(os.ReadFile(path))
	for _, damaged := range [][]byte{good[:len(good)/2], []byte("\x00garbage")} {
		r.write(testbot.Must(filepath.Rel(r.dir, path)), damaged)
		r.serve("agent bot %s", bot.URL)
		r.warm(bot)
		r.stop()
		equal(t, "repaired", json.Valid(testbot.Must(os.ReadFile(path))), true)
	}
	equal(t, "warnings", r.logCount("ignoring the stored copy"), 2)
}

func TestKillDuringWrites(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	large := testbot.Set(bot.Key.JWK()) + strings.Repeat(" ", 200<<10)
	var options strings.Builder
	for i := range 20 {
		fmt.Fprintf(&options, "agent bot%d %s/%[1]d\n", i, bot.URL)
	}
	bot.Publish(large)
	r.spawn(verdictSite(options.String()))
	eventually(t, "all is stored", func() bool { return len(r.storedFiles()) == 20 })

	for round := range 3 {
		bot.Publish(large)
		fetches := bot.Fetches.Load()
		var refreshes sync.WaitGroup
		refreshes.Go(func() { // every refresh rewrites every entry, until the kill ends it
			for {
				resp, err := r.client.Do(request("POST", r.adminURL(refreshPath), nil))
				if err != nil {
					return
				}
				resp.Body.Close()
			}
		})
		eventually(t, "entries are being rewritten", func() bool { return bot.Fetches.Load() > fetches+int64(30+7*round) })
		r.kill()
		refreshes.Wait()

		bot.Fail()
		r.spawn(verdictSite(options.String()))
		for i := range 20 {
			r.expect("verified", testbot.NewSignature(bot.Key, fmt.Sprintf(`"%s/%d"`, bot.URL, i)).Apply(home()))
		}
	}
}

func TestValidateTouchesNoNetwork(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	listener := testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer listener.Close()
	r.keystoreOpts = "replay_store redis://" + listener.Addr().String()
	config := r.write("Caddyfile", r.caddyfile(verdictSite("agent bot "+bot.URL+"\nregistry "+bot.URL)))
	output, err := caddyCommand(t, "validate", "--config", config).CombinedOutput()
	contains(t, fmt.Sprint(string(output), err), "Valid configuration", "<nil>")
	equal(t, "fetches", bot.Fetches.Load(), 0)

	_ = listener.(*net.TCPListener).SetDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := listener.Accept(); err == nil {
		t.Error("validate connected to the replay store")
	}
}

// concurrently runs n copies of task, and counts their results.
func concurrently(n int, task func(i int) string) string {
	var mu sync.Mutex
	var tasks sync.WaitGroup
	counts := map[string]int{}
	for i := range n {
		tasks.Go(func() {
			result := task(i)
			mu.Lock()
			defer mu.Unlock()
			counts[result]++
		})
	}
	tasks.Wait()
	return fmt.Sprint(counts)
}

func TestConcurrentFirstRequestsMakeOneFetch(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1\nfetch_timeout 1m"
	r.load("http://a.test {\nweb_bot_auth {\nregistry %s\n}\nimport verdict\n}", r.write("registry.txt", []byte(bot.URL)))
	var sent sync.WaitGroup
	sent.Add(1000)
	bot.Handle(func(w http.ResponseWriter, _ *http.Request) {
		sent.Wait()
		fmt.Fprint(w, bot.Key.JWK())
	})
	trace := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent.Done() }})
	equal(t, "verdicts", concurrently(1000, func(int) string {
		return r.verdict(bot.Signature().Apply(get("http://a.test/")).WithContext(trace)).outcome()
	}), "map[verified:1000]")
	equal(t, "fetches", bot.Fetches.Load(), 1)
}

func TestHostileDirectories(t *testing.T) {
	r, good := newRig(t), newBot(t)
	var bomb bytes.Buffer
	zipper := gzip.NewWriter(&bomb)
	testbot.Must(io.WriteString(zipper, good.Key.JWK()+strings.Repeat(" ", 16<<20)))
	zipper.Close()
	repeat := func(text string, pause time.Duration) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			for req.Context().Err() == nil {
				fmt.Fprint(w, text)
				w.(http.Flusher).Flush()
				time.Sleep(pause)
			}
		}
	}
	tests := []struct {
		cause   string
		handler http.HandlerFunc
	}{
		{"no complete answer within 2s", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }},
		{"no complete answer within 2s", repeat(" ", 50*time.Millisecond)},
		{"limit of 256 KiB", repeat(strings.Repeat(" ", 4096), 0)},
		{"limit of 256 KiB", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(bomb.Bytes())
		}},
		{"exceeded 32768 bytes", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Long", strings.Repeat("x", 64<<10)) }},
		{"redirects to", func(w http.ResponseWriter, req *http.Request) { http.Redirect(w, req, good.ID(), http.StatusFound) }},
		{"an HTML page", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>Just a moment") }},
		{"status 403", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, good.Key.JWK(), http.StatusForbidden) }},
		{"unknown authority", nil},
	}
	options, urls := "agent good "+good.URL, []string{}
	for i, test := range tests {
		var bot *testbot.Bot
		if test.handler == nil {
			bot = testbot.NewBot(testbot.NewCA())
			bot.Publish(good.Key.JWK())
			t.Cleanup(bot.Close)
		} else {
			bot = newBot(t)
			bot.Handle(test.handler)
		}
		options += fmt.Sprintf("\nagent bad%d %s", i, bot.URL)
		urls = append(urls, bot.URL)
	}
	r.keystoreOpts = "fetch_timeout 2s"
	r.serve("%s", options)

	r.warm(good)
	equal(t, "the hanging fetch, once another agent has verified", r.status().Agents[0].State, "not_fetched")
	equal(t, "verdicts", concurrently(10*len(urls), func(i int) string {
		return r.verdict(testbot.NewSignature(good.Key, `"`+urls[i%len(urls)]+`"`).Apply(home())).outcome()
	}), fmt.Sprintf("map[directory_unavailable:%d]", 10*len(urls)))
	for i, agent := range r.status().Agents[:len(tests)] {
		contains(t, agent.LastError, tests[i].cause)
	}
	equal(t, "log lines", r.logCount("directory is failing"), len(tests))
}

func TestDiscoveryFlood(t *testing.T) {
	r, listed, flood := newRig(t), newBot(t), newBot(t)
	r.keystoreOpts, r.global = "allow_networks 127.0.0.1", trustLoopback
	r.load("http://a.test {\nweb_bot_auth {\nagent listed %s\ndiscover\n}\nrespond {http.webbotauth.status}{http.webbotauth.reason}\n}", listed.URL)
	total, start, heap := 100_000, time.Now(), testenv.LiveHeap()
	if testing.Short() {
		total = 5000
	}
	template := flood.Signature().Apply(get("http://a.test/"))
	concurrently(8, func(worker int) string {
		for i := worker; i < total && !t.Failed(); i += 8 {
			req := template.Clone(t.Context())
			req.Header.Set("Signature-Agent", fmt.Sprintf(`"%s/%d"`, flood.URL, i))
			req.Header.Set("X-Forwarded-For", fmt.Sprintf("198.18.%d.%d", byte(i>>8), byte(i)))
			if got := r.do(req).body; got != "unverifiedbusy" && got != "invalidbad_signature" && got != "invalidexpired" {
				t.Errorf("agent %d got %s", i, got)
			}
			if i%100 == 0 {
				equal(t, "the listed agent", r.do(listed.Signature().Apply(get("http://a.test/"))).body, "verified")
			}
		}
		return ""
	})
	fetches, cached := flood.Fetches.Load(), r.metric(`cached_key_sets{source="discovered"}`)
	if allowed := 20 + 2*time.Since(start).Seconds(); fetches < 20 || float64(fetches) > allowed || cached > float64(fetches) {
		t.Errorf("%d fetches, where the host's limit allows %.0f, left %v sets cached", fetches, allowed, cached)
	}
	if grown := testenv.LiveHeap() - heap; grown > 16<<20 { // a quarter of what discovered key sets may hold
		t.Errorf("the heap grew by %d KiB", grown>>10)
	}
	equal(t, "stored sets", len(r.storedFiles()), 1)
}

func TestProxyIsOnlyForListedURLs(t *testing.T) {
	r, bot := newRig(t), testbot.NewBot(ca, "listed.test")
	t.Cleanup(bot.Close)
	var tunnels atomic.Int64
	t.Setenv("HTTPS_PROXY", "http://"+upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		target := testbot.Must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(bot.URL, "https://")))
		defer target.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(target, client) }()
		_, _ = io.Copy(client, target)
	}))
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	r.keystoreOpts = "allow_networks 127.0.0.1" // so that the check would let the proxy itself through
	r.serve("agent bot https://listed.test\ndiscover")
	r.expect("verified", testbot.NewSignature(bot.Key, `"https://listed.test"`).Apply(home()))

	// The unspecified address is this machine, but unlike loopback is not exempt from the proxy.
	unspecified := strings.Replace(bot.URL, "127.0.0.1", "0.0.0.0", 1)
	r.expect("directory_unavailable", testbot.NewSignature(bot.Key, `"`+unspecified+`"`).Apply(home()))
	equal(t, "tunnels", tunnels.Load(), 1)
}

func TestKidPassesToANewKey(t *testing.T) {
	r, bot, next := newRig(t), newBot(t), testbot.NewKey()
	signedBy := func(key *testbot.Key) *http.Request {
		return testbot.NewSignature(key, `"`+bot.URL+`"`).Param("keyid", "k").Apply(home())
	}
	bot.Publish(bot.Key.JWK(`"kid":"k"`))
	r.serve("agent bot %s", bot.URL)
	r.expect("verified", signedBy(bot.Key))
	bot.Publish(next.JWK(`"kid":"k"`))
	r.expect("verified", signedBy(next))
	r.expect("bad_signature", signedBy(bot.Key))
	equal(t, "fetches", bot.Fetches.Load(), 2)
}

func TestDiscoveryIsLimitedForEachClient(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts, r.global = "allow_networks 127.0.0.1", trustLoopback
	r.serve("discover")
	// Two host names, so that neither reaches the limit for a host.
	hosts, n := []string{bot.URL, strings.Replace(bot.URL, "127.0.0.1", "localhost", 1)}, 0
	discover := func(client string) string {
		n++
		return r.verdict(testbot.NewSignature(bot.Key, fmt.Sprintf(`"%s/%d"`, hosts[n%2], n)).Apply(home("X-Forwarded-For", client))).outcome()
	}
	eventually(t, "one client is refused", func() bool { return discover("198.51.100.1") == "busy" })
	equal(t, "another client", discover("198.51.100.2"), "verified")
}

func TestDiscoveryIsLimitedOnAUnixSocket(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.serveOnSocket("discover")
	hosts, start, fetched := []string{bot.URL, strings.Replace(bot.URL, "127.0.0.1", "localhost", 1)}, time.Now(), 0
	for i := range 40 {
		if r.verdict(testbot.NewSignature(bot.Key, fmt.Sprintf(`"%s/%d"`, hosts[i%2], i)).Apply(get("http://a.test/"))).Verified {
			fetched++
		}
	}
	if allowed := 20 + int(time.Since(start).Seconds()); fetched < 20 || fetched > allowed {
		t.Errorf("%d agents were fetched, where one client's limit allows %d", fetched, allowed)
	}
}

func TestEveryKeyWithTheKidIsTried(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	expired, usable := testbot.NewKey(), []*testbot.Key{testbot.NewKey(), testbot.NewKeyFor("ecdsa-p256-sha256"), testbot.NewKey()}
	jwks := []string{expired.JWK(`"kid":"k"`, `"exp":1000000000`)}
	for _, key := range usable {
		jwks = append(jwks, key.JWK(`"kid":"k"`))
	}
	bot.Publish(testbot.Set(jwks...))
	signedBy := func(key *testbot.Key) *http.Request {
		return testbot.NewSignature(key, `"`+bot.URL+`"`).Param("keyid", "k").Apply(home())
	}
	for _, options := range []string{"agent bot " + bot.URL, "registry " + r.write("registry.txt", []byte(bot.URL)), "discover"} {
		r.serve("%s", options)
		for _, key := range usable {
			equal(t, "the key that is named", r.expect("verified", signedBy(key)).KeyID, key.Thumbprint)
		}
		equal(t, "an expired key", r.verdict(signedBy(expired)).Status, "invalid")
		equal(t, "another key", r.verdict(signedBy(testbot.NewKey())).Status, "invalid")
	}
}
