//go:build soak && unix

package integration

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

var (
	soakTime  = flag.Duration("soak", 10*time.Minute, "how long TestSoak runs")
	soakPause = flag.Duration("pause", 5*time.Millisecond, "how long each of TestSoak's clients waits between requests")
)

const closedByReload = "closed by a reload"

// capMemory limits this process, and each that it starts, to 1 GiB. Past that, an allocation is fatal.
func capMemory(t *testing.T) {
	const limit = 1 << 30
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Log("memory is not capped, as the race detector reserves far more than it uses")
		return
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
		t.Fatal(err)
	}
	debug.SetMemoryLimit(limit / 2) // the collector must be told, as Caddy tells it of a container's limit
	t.Setenv("GOMEMLIMIT", fmt.Sprint(limit/2))
}

// soak is two nodes, one with nonces in memory and one with Redis, and the bots that visit them.
type soak struct {
	t                         *testing.T
	steady, flaky, discovered *testbot.Bot
	rotating                  *testbot.Bot
	current, retired          atomic.Pointer[testbot.Key]
	redisDownAt               atomic.Int64 // the latest Unix time at which Redis may not be back

	mu       sync.Mutex
	outcomes map[string]int
}

func TestSoak(t *testing.T) {
	capMemory(t)
	s := &soak{t: t, steady: newBot(t), flaky: newBot(t), discovered: newBot(t), rotating: newBot(t), outcomes: map[string]int{}}
	s.current.Store(s.rotating.Key)
	s.retired.Store(testbot.NewKey())
	redis := testenv.StartRedis(t, "--appendonly", "yes", "--appendfsync", "no")
	nodes := []*rig{newRig(t), newRig(t)}
	nodes[1].keystoreOpts = "replay_store " + redis.URL()
	site := verdictSite(fmt.Sprintf("agent steady %s\nagent flaky %s\nagent rotating %s\ndiscover\nclock_skew 2s", s.steady.URL, s.flaky.URL, s.rotating.URL))
	crawlers := newCrawlerSoak(s)
	for _, r := range nodes {
		r.global = trustLoopback
		r.keystoreOpts += "\nallow_networks 127.0.0.1\nresolvers " + crawlers.dns.Addr
		r.spawn(site + crawlers.site(0))
		r.warm(s.flaky)
		crawlers.warm(r)
	}

	ctx, stop := context.WithTimeout(t.Context(), *soakTime)
	defer stop()
	var tasks sync.WaitGroup
	var reloading sync.Mutex // A reload replaces the admin server, so calls that must not fail wait for it.
	every := func(interval time.Duration, task func(round int)) {
		tasks.Go(func() {
			for round := 0; !t.Failed(); round++ {
				select {
				case <-ctx.Done():
					return
				case <-time.After(interval):
					task(round)
				}
			}
		})
	}
	admin := func(task func(*rig)) {
		reloading.Lock()
		defer reloading.Unlock()
		for _, r := range nodes {
			task(r)
		}
	}

	for i := range 8 {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		every(*soakPause, func(int) {
			if random.IntN(2) == 0 {
				s.visit(nodes[i%2], i%2 == 1, random)
			} else {
				crawlers.visit(nodes[i%2], random)
			}
		})
	}
	scrapePause := *soakPause * 10
	for _, r := range nodes {
		every(scrapePause, func(int) { s.scrape(r, "/metrics", "caddy_web_bot_auth_") })
		every(scrapePause, func(int) { s.scrape(r, statusPath, `"googlebot"`) })
		every(29*time.Second, func(int) {
			// The command prints an error if a reload closes its connection.
			if output, err := r.adminCommand("status", "googlebot"); err == nil {
				contains(t, output, crawlers.lists.URL, "googlebot.com")
				s.count("status command")
			}
		})
	}
	samples, started := map[*rig][]usage{}, time.Now()
	every(3*time.Second, func(round int) {
		admin(func(r *rig) {
			r.reload(site + crawlers.site(round+1))
			if due := int(13 * time.Since(started) / *soakTime); len(samples[r]) < due {
				samples[r] = append(samples[r], r.usage())
			}
		})
	})
	refresh := func(name string) func() { return func() { admin(func(r *rig) { r.refresh(name) }) } }
	every(14*time.Second, func(round int) { crawlers.listOutage(round, refresh("googlebot")) })
	every(11*time.Second, crawlers.dnsOutage)
	every(19*time.Second, func(int) { crawlers.robotsOutage(refresh(crawlers.robots.URL + "/robots.txt")) })
	every(13*time.Second, func(round int) {
		if s.flaky.Fail(); round%3 == 2 {
			s.flaky.Publish(testbot.Set(s.flaky.Key.JWK()), "Cache-Control", "no-store")
		}
		admin(func(r *rig) { r.refresh("flaky") })
	})
	every(17*time.Second, func(int) {
		old, next := s.current.Load(), testbot.NewKey()
		s.rotating.Publish(testbot.Set(old.JWK(), next.JWK()))
		admin(func(r *rig) { r.refresh("rotating") })
		s.current.Store(next)
		time.Sleep(3 * time.Second)
		s.rotating.Publish(testbot.Set(next.JWK()))
		admin(func(r *rig) { r.refresh("rotating") })
		s.retired.Store(old)
	})
	every(23*time.Second, func(int) {
		s.redisDownAt.Store(time.Now().Unix() + 60)
		redis.Stop()
		time.Sleep(2 * time.Second)
		redis.Start()
		s.redisDownAt.Store(time.Now().Unix() + 3)
	})
	tasks.Wait()

	for _, outcome := range slices.Sorted(maps.Keys(s.outcomes)) {
		t.Logf("%7d %s", s.outcomes[outcome], outcome)
	}
	expectSeen(t, s.outcomes, "verified", "/metrics", statusPath, "status command",
		"person: 200 unsigned", "fake: 403 impostor blocked", "limited: 429 address limited",
		"new in DNS: 200 dns", "new in DNS: 200 addresses_unavailable", "new on the list: 200 address", "new on the list: 200 addresses_unavailable")
	for _, r := range nodes {
		t.Logf("%d reloads; heap in MiB, goroutines and descriptors: %.1f", r.logCount("load complete"), samples[r])
		expectFlat(t, samples[r])
		equal(t, "panics", r.logCount("panic"), 0)
	}
}

func (s *soak) count(outcome string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[outcome]++
}

// visit sends one kind of request. The signatures are short-lived, so that the nonce store levels off.
func (s *soak) visit(r *rig, onRedis bool, random *rand.Rand) {
	post := func(signature *testbot.Signature) *http.Request {
		// A POST, because net/http would send a GET again by itself, with the same nonce.
		return signature.Valid(0, 10*time.Second).Apply(request("POST", "https://a.test/", nil))
	}
	rotating := func(key *testbot.Key) *http.Request { return post(testbot.NewSignature(key, `"`+s.rotating.URL+`"`)) }
	send := func(want string, req *http.Request) bool {
		started := time.Now().Unix()
		got, answered := r.try(req)
		if !answered {
			got.Status = closedByReload
		} else if excused := onRedis && started <= s.redisDownAt.Load(); got.outcome() != want && (!excused || got.Reason != "replay_store_unavailable") {
			s.t.Errorf("got %+v, want %s", got, want)
		}
		s.count(got.outcome())
		return got.Verified
	}
	switch random.IntN(10) {
	case 0:
		send("unsigned", home())
	case 1:
		send("bad_signature", post(forged(s.steady)))
	case 2:
		if req := post(s.steady.Signature()); send("verified", req) {
			send("replayed", req)
		}
	case 3:
		send("verified", post(s.flaky.Signature()))
	case 4:
		send("verified", rotating(s.current.Load()))
	case 5:
		send("unknown_key", rotating(s.retired.Load()))
	case 6:
		send("verified", post(s.discovered.Signature()))
	case 7:
		send("verified", post(s.steady.Signature().Without("nonce")))
	default:
		body := strings.Repeat("x", 1+random.IntN(2000))
		req := withDigest(s.steady.Signature().Valid(0, 10*time.Second), "https://a.test/", body)
		if req.GetBody = nil; random.IntN(2) == 0 {
			send("verified", req)
		} else {
			req.Body = io.NopCloser(strings.NewReader(strings.ToUpper(body)))
			send("bad_digest", req)
		}
	}
}

// usage is a process's live heap in MiB, its goroutines and its open descriptors. The heap leaves out
// the tables for Ed25519 keys, which have their own limit and are built whenever a key becomes busy.
type usage [3]float64

func (r *rig) usage() usage {
	for range 2 { // The first collection does not yet empty a sync.Pool.
		r.askAdmin("GET", "/debug/pprof/heap?gc=1")
	}
	heap := r.series("go_memstats_heap_alloc_bytes") - r.metric("table_bytes")
	return usage{heap / (1 << 20), r.series("go_goroutines"), r.series("process_open_fds")}
}

// expectFlat compares the least of the last samples with the least of those after the warm-up.
func expectFlat(t *testing.T, samples []usage) {
	if len(samples) < 9 {
		t.Fatalf("there are only %d samples", len(samples))
	}
	early, late := samples[3:6], samples[len(samples)-3:]
	for i, slack := range (usage{4, 10, 10}) {
		if before, after := min(early[0][i], early[1][i], early[2][i]), min(late[0][i], late[1][i], late[2][i]); after > before+slack {
			t.Errorf("%s grew from %.1f to %.1f", []string{"the heap", "goroutines", "descriptors"}[i], before, after)
		}
	}
}
