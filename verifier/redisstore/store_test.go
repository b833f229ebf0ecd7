package redisstore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

var (
	ca            = testbot.NewCA()
	client, thief = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	started       = time.Now()
)

// setOnly are the server's arguments for the documented user, whose URL asSetOnly gives.
var setOnly = strings.Fields("--user bot on >secret ~web_bot_auth:* +set")

func asSetOnly(url string) string { return strings.Replace(url, "://", "://bot:secret@", 1) }

func open(t testing.TB, url string) *Store {
	store := testbot.Must(New(url, rootsOf(ca)))
	t.Cleanup(func() { store.Close() })
	return store
}

// admin returns a client that may do anything.
func admin(t *testing.T, server *testenv.Redis) *redis.Client {
	options := testbot.Must(redis.ParseURL(server.URL()))
	if options.TLSConfig != nil {
		options.TLSConfig = &tls.Config{RootCAs: ca.Pool()}
	}
	c := redis.NewClient(options)
	t.Cleanup(func() { c.Close() })
	return c
}

// use returns a client's GET with nonce i, in a signature that lives an hour.
func use(i int) replay.Use {
	return replay.Use{
		Nonce: replay.NewNonce("agent", strconv.Itoa(i)), Created: started, Expires: started.Add(time.Hour),
		Skew: time.Minute, Now: time.Now(), Client: client, Repeatable: true,
	}
}

// once is like use, but allows no repeat.
func once(i int) replay.Use {
	u := use(i)
	u.Repeatable = false
	return u
}

// expect checks Spent, and then Record.
func expect(t *testing.T, what string, store *Store, u replay.Use, want error) {
	t.Helper()
	if spent := store.Spent(t.Context(), &u); spent != errors.Is(want, replay.ErrReplayed) {
		t.Errorf("%s: Spent gave %v", what, spent)
	}
	if err := store.Record(t.Context(), &u); !errors.Is(err, want) {
		t.Errorf("%s: got %s, want %v", what, outcome(err), want)
	}
}

// outcome returns the text of an error, or of its hidden cause.
func outcome(err error) string {
	if unreachable, ok := errors.AsType[*replay.Unreachable](err); ok {
		return unreachable.Cause.Error()
	}
	return fmt.Sprint(err)
}

// concurrently counts the outcomes of n calls.
func concurrently(n int, call func(i int) error) map[string]int {
	var mu sync.Mutex
	var running sync.WaitGroup
	counts := map[string]int{}
	for i := range n {
		running.Go(func() {
			text := outcome(call(i))
			mu.Lock()
			defer mu.Unlock()
			counts[text]++
		})
	}
	running.Wait()
	return counts
}

func TestBadURLIsNotRepeated(t *testing.T) {
	for _, url := range []string{"http://:hunter2@localhost", "redis://:hunter2#x@localhost", "redis://localhost/hunter2", "redis://localhost?hunter2=1"} {
		if _, err := New(url, nil); err == nil || strings.Contains(err.Error(), "hunter2") || CheckURL(url) == nil {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestNonceIsKeptUntilItsTime(t *testing.T) {
	server := testenv.StartRedis(t)
	store := open(t, server.URL())
	expect(t, "first use", store, once(1), nil)
	expect(t, "second use", store, once(1), replay.ErrReplayed)
	// Nodes of different versions must agree on this key.
	const key = "web_bot_auth:nonce:1:nV5QyFUwJuW-sT0AfaXQKw"
	c, want := admin(t, server), time.Until(use(1).Expires)+minRetention
	if ttl := c.TTL(t.Context(), key).Val(); ttl < want || ttl > want+nodeSkew+2*time.Second {
		t.Errorf("the TTL is %v; the keys are %v", ttl, c.Keys(t.Context(), "*").Val())
	}
	late := use(2)
	late.Expires = time.Now().Add(-late.Skew - 2*time.Second)
	expect(t, "late", store, late, replay.ErrLate)
}

func TestGraceAcrossNodes(t *testing.T) {
	server := testenv.StartRedis(t, setOnly...)
	a, b := open(t, asSetOnly(server.URL())), open(t, asSetOnly(server.URL()))
	first := once(1)
	expect(t, "first use", a, first, nil)
	for _, step := range []struct {
		name string
		edit func(*replay.Use)
		want error
	}{
		{"thief", func(u *replay.Use) { u.Client = thief }, replay.ErrReplayed},
		{"thief again", func(u *replay.Use) { u.Client = thief }, replay.ErrReplayed},
		{"unknown client", func(u *replay.Use) { u.Client = netip.Addr{} }, replay.ErrReplayed},
		{"POST", func(u *replay.Use) { u.Repeatable = false }, replay.ErrReplayed},
		{"longer signature", func(u *replay.Use) { u.Expires = u.Expires.Add(time.Second) }, replay.ErrReplayed},
		{"after 9 s", func(u *replay.Use) { u.Now = first.Now.Add(9 * time.Second) }, nil},
		{"after 11 s", func(u *replay.Use) { u.Now = first.Now.Add(11 * time.Second) }, replay.ErrReplayed},
	} {
		for _, node := range []*Store{b, a} {
			u := use(1)
			u.Now = first.Now
			step.edit(&u)
			expect(t, step.name, node, u, step.want)
		}
	}

	unknown := use(2)
	unknown.Client = netip.Addr{}
	expect(t, "unknown client's first use", a, unknown, nil)
	expect(t, "its repeat", b, unknown, replay.ErrReplayed)

	admin(t, server).Set(t.Context(), keyOf(use(3).Nonce), 1, time.Hour)
	expect(t, "a value without a client", a, use(3), replay.ErrReplayed)
}

// servers returns the URL of a server that can return a key's old value, and of two that cannot.
func servers(t *testing.T) (*testenv.Redis, map[string]string) {
	server := testenv.StartRedis(t, append(strings.Fields("--user writer on >secret %W~web_bot_auth:* +set"), setOnly...)...)
	return server, map[string]string{
		"Redis 7":         asSetOnly(server.URL()),
		"Redis 6":         asSetOnly((&proxy{withoutGet: true}).start(t, server)),
		"write-only user": strings.Replace(server.URL(), "://", "://writer:secret@", 1),
	}
}

func TestSpentChangesNothing(t *testing.T) {
	server, urls := servers(t)
	c := admin(t, server)
	for name, url := range urls {
		c.FlushAll(t.Context())
		store := open(t, url)
		if store.Spent(t.Context(), new(once(1))) || len(c.Keys(t.Context(), "*").Val()) != 0 {
			t.Errorf("%s: a new nonce is spent, or has a key", name)
		}
		expect(t, name, store, once(1), nil)
		key := keyOf(once(1).Nonce)
		before := c.PExpireTime(t.Context(), key).Val()
		expect(t, name, store, once(1), replay.ErrReplayed)
		if after := c.PExpireTime(t.Context(), key).Val(); after != before {
			t.Errorf("%s: the key's expiry went from %v to %v", name, before, after)
		}
	}
}

func TestOneOfManyCopiesIsFirst(t *testing.T) {
	server, urls := servers(t)
	for name, url := range urls {
		admin(t, server).FlushAll(t.Context())
		nodes := []*Store{open(t, url), open(t, url)}
		got := concurrently(100, func(i int) error { return nodes[i%2].Record(t.Context(), new(once(i%5))) })
		if want := map[string]int{"<nil>": 5, replay.ErrReplayed.Error(): 95}; !maps.Equal(got, want) {
			t.Errorf("%s: got %v", name, got)
		}
		if name != "Redis 7" {
			expect(t, name+" gives no grace", nodes[0], use(1), replay.ErrReplayed)
		}
	}
}

func TestClosedConnectionsRefuseNothing(t *testing.T) {
	server := testenv.StartRedisTLS(t, ca, setOnly...)
	store, c := open(t, asSetOnly(server.URL())), admin(t, server)
	for round := range 6 {
		n := []int{100, 1}[round%2]
		if got := concurrently(n, func(i int) error { return store.Record(t.Context(), new(once(100*round+i))) }); got["<nil>"] != n {
			t.Errorf("round %d: got %v", round, got)
		}
		if closed, err := c.ClientKillByFilter(t.Context(), "USER", "bot").Result(); closed == 0 {
			t.Fatal("no connection was closed:", err)
		}
	}
	expect(t, "a replay", store, once(0), replay.ErrReplayed)
}

func TestLostReply(t *testing.T) {
	server := testenv.StartRedis(t)
	for i, test := range []struct {
		withoutGet  bool
		new, replay error
	}{{false, nil, replay.ErrReplayed}, {true, errLostReply, errLostReply}} {
		p := &proxy{withoutGet: test.withoutGet}
		store := open(t, p.start(t, server))
		for warm := range 2 * senders {
			expect(t, "before", store, once(100*(i+1)+warm), nil)
		}
		for _, want := range []error{test.new, test.replay} {
			p.loseReply.Store(true)
			if got := outcome(store.Record(t.Context(), new(once(i)))); got != fmt.Sprint(want) {
				t.Errorf("without GET %v: got %s, want %v", test.withoutGet, got, want)
			}
		}
		expect(t, "after", store, once(i), replay.ErrReplayed)
	}
}

// One at a time on each of a few connections, these would take seconds.
func TestRequestsShareRoundTrips(t *testing.T) {
	store := open(t, (&proxy{latency: 50 * time.Millisecond}).start(t, testenv.StartRedisTLS(t, ca)))
	concurrently(50, func(i int) error { return store.Record(t.Context(), new(once(-1-i))) }) // this connects
	if got := concurrently(1000, func(i int) error { return store.Record(t.Context(), new(once(i))) }); got["<nil>"] != 1000 {
		t.Errorf("got %v", got)
	}
}

func TestOverloadFailsTheExcessAtOnce(t *testing.T) {
	p, server, stall := new(proxy), testenv.StartRedis(t), make(chan struct{})
	store := open(t, p.start(t, server))
	p.stall.Store(&stall)
	resume := sync.OnceFunc(func() { close(stall) })
	defer resume()
	const n = maxQueued + senders*maxBatch + 1
	got := concurrently(n, func(i int) error {
		err := store.Record(t.Context(), new(once(i)))
		if outcome(err) == errOverloaded.Error() {
			resume() // nothing is answered until a request has been turned away
		}
		return err
	})
	if overloaded := got[errOverloaded.Error()]; overloaded == 0 || overloaded > n-maxQueued || got["<nil>"] == 0 {
		t.Errorf("got %v", got)
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	p, stall := new(proxy), make(chan struct{})
	defer close(stall)
	p.stall.Store(&stall)
	store := open(t, p.start(t, testenv.StartRedis(t))+"?read_timeout=-1")
	if got := concurrently(100, func(i int) error { return store.Record(t.Context(), new(once(i))) }); got[errTimeout.Error()] != 100 {
		t.Errorf("got %v", got)
	}
	// The silent connections are given up, so a server that answers on new ones is used again.
	p.stall.Store(nil)
	for i := 100; store.Record(t.Context(), new(once(i))) != nil; i++ {
		if i == 120 {
			t.Fatal("the store did not recover")
		}
	}
}

func TestClosedStoreFails(t *testing.T) {
	store := open(t, testenv.StartRedis(t).URL())
	expect(t, "open", store, once(1), nil)
	if err := errors.Join(store.Close(), store.Close()); err != nil {
		t.Error(err)
	}
	if got := outcome(store.Record(t.Context(), new(once(2)))); got != redis.ErrClosed.Error() {
		t.Errorf("got %s", got)
	}
}

// TestOutageIsQuiet runs in a process of its own, since go-redis holds on to standard error.
func TestOutageIsQuiet(t *testing.T) {
	testenv.Program(t, "redis-server")
	if os.Getenv("REDISSTORE_CHILD") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOutageIsQuiet$")
		var stderr strings.Builder
		child.Env, child.Stderr = append(os.Environ(), "REDISSTORE_CHILD=1"), &stderr
		if stdout, err := child.Output(); err != nil || stderr.Len() > 0 {
			t.Errorf("%v\n%s\nstandard error: %s", err, stdout, &stderr)
		}
		return
	}
	server := testenv.StartRedisTLS(t, ca)
	store := open(t, server.URL())
	expect(t, "before", store, once(0), nil)
	server.Stop()
	for range 50 {
		err := store.Record(t.Context(), new(once(1)))
		if !strings.Contains(outcome(err), "refused") || strings.Contains(err.Error(), "127.0.0.1") || store.Spent(t.Context(), new(once(0))) {
			t.Fatalf("got %v, caused by %s", err, outcome(err))
		}
	}
	server.Start()
	expect(t, "the first request after", store, once(1), nil)

	untrusting := testbot.Must(New(server.URL(), rootsOf(testbot.NewCA())))
	defer untrusting.Close()
	if got := outcome(untrusting.Record(t.Context(), new(once(2)))); !strings.Contains(got, "certificate") {
		t.Errorf("an unknown CA gave %s", got)
	}
}

func rootsOf(ca *testbot.CA) Roots {
	return func() (*x509.CertPool, error) { return ca.Pool(), nil }
}
